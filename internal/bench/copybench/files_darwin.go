package copybench

import "os"

// dropPages does nothing, for want of a call that an ordinary user may make.
func dropPages(*os.File) error { return nil }
