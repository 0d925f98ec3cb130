package ferry_test

func runOwnerIfAsked() {}
