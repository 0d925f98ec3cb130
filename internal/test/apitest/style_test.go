package apitest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A reader takes the statement before a condition for a declaration, and misses any other effect that it has.
func TestInitialisersOnlyDeclare(t *testing.T) {
	files := token.NewFileSet()
	check := func(node ast.Node) bool {
		var initialiser ast.Stmt
		switch node := node.(type) {
		case *ast.IfStmt:
			initialiser = node.Init
		case *ast.SwitchStmt:
			initialiser = node.Init
		case *ast.TypeSwitchStmt:
			initialiser = node.Init
		}
		if assignment, ok := initialiser.(*ast.AssignStmt); initialiser != nil && (!ok || assignment.Tok != token.DEFINE) {
			t.Errorf("%v: give this statement a line of its own", files.Position(initialiser.Pos()))
		}
		return true
	}
	Check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case filepath.Ext(path) == ".go":
			ast.Inspect(Must(parser.ParseFile(files, path, nil, parser.SkipObjectResolution)), check)
		}
		return nil
	}))
	if files.Base() == 1 {
		t.Fatal("no source was found")
	}
}
