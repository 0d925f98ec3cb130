//go:build !(amd64 || arm64) || race || purego

package reduce

func combineVectors(_ Type, _ Op, _, _, _ []byte) (done int) { return 0 }
