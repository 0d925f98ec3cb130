module example.com/stores

go 1.26.0

require github.com/ferry-xfer/ferry v0.0.0

replace github.com/ferry-xfer/ferry => ../../../..
