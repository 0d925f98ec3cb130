package launch

import "syscall"

func dieWithStarter(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
