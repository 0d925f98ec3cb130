package apitest

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// exportsOf returns a line for each thing in the file that a program can depend on.
func exportsOf(file *ast.File) (lines []string) {
	normalize(file)
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			lines = append(lines, exportsOfFunc(decl)...)
		case *ast.GenDecl:
			lines = append(lines, exportsOfValues(decl)...)
			for _, spec := range decl.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok && spec.Name.IsExported() {
					lines = append(lines, exportsOfType(spec)...)
				}
			}
		}
	}
	return lines
}

// normalize takes out the names that only the file sees: those of parameters, and those that it gives its imports.
func normalize(file *ast.File) {
	imports := make(map[string]string)
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		imports[name] = imported
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			if name, ok := node.X.(*ast.Ident); ok && imports[name.Name] != "" {
				node.X = ast.NewIdent(imports[name.Name])
			}
		case *ast.FuncType:
			dropNames(node.Params)
			dropNames(node.Results)
		}
		return true
	})
}

func dropNames(fields *ast.FieldList) {
	if fields == nil {
		return
	}
	var unnamed []*ast.Field
	for _, field := range fields.List {
		unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(len(field.Names), 1))...)
	}
	fields.List = unnamed
}

func exportsOfFunc(f *ast.FuncDecl) []string {
	if !f.Name.IsExported() {
		return nil
	}
	signature := f.Name.Name + typeParameters(f.Type.TypeParams) + strings.TrimPrefix(types.ExprString(f.Type), "func")
	if f.Recv == nil {
		return []string{"func " + signature}
	}
	receiver := types.ExprString(f.Recv.List[0].Type)
	if !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
		return nil
	}
	return []string{fmt.Sprintf("func (%s) %s", receiver, signature)}
}

func typeParameters(fields *ast.FieldList) string {
	if fields == nil {
		return ""
	}
	var each []string
	for _, field := range fields.List {
		for _, name := range field.Names {
			each = append(each, name.Name+" "+types.ExprString(field.Type))
		}
	}
	return "[" + strings.Join(each, ", ") + "]"
}

// exportsOfValues gives a constant its type and value, which it may have from an earlier line of its block.
func exportsOfValues(block *ast.GenDecl) (lines []string) {
	var model *ast.ValueSpec
	for position, spec := range block.Specs {
		spec, ok := spec.(*ast.ValueSpec)
		if !ok {
			return nil
		}
		if block.Tok == token.VAR || spec.Values != nil {
			model = spec
		}
		for i, name := range spec.Names {
			line := fmt.Sprint(block.Tok, " ", name)
			if model.Type != nil {
				line += " " + types.ExprString(model.Type)
			}
			if block.Tok == token.CONST {
				line += " = " + strings.ReplaceAll(types.ExprString(model.Values[i]), "iota", fmt.Sprint(position))
			}
			if name.IsExported() {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// exportsOfType keeps an interface on one line, since a new method breaks those who implement it.
func exportsOfType(spec *ast.TypeSpec) []string {
	head := "type " + spec.Name.Name + typeParameters(spec.TypeParams)
	if spec.Assign.IsValid() {
		head += " ="
	}
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{head + " " + types.ExprString(spec.Type)}
	}
	lines := []string{head + " struct"}
	for _, field := range structure.Fields.List {
		of := types.ExprString(field.Type)
		if field.Names == nil && ast.IsExported(of[strings.LastIndexAny(of, "*.")+1:]) {
			lines = append(lines, fmt.Sprintf("%s embeds %s", head, of))
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, fmt.Sprintf("%s has %s %s", head, name, of))
			}
		}
	}
	return lines
}

func TestExportsAreListedWithoutWhatIsPrivate(t *testing.T) {
	file := Must(parser.ParseFile(token.NewFileSet(), "", `package p
		import other "a/internal/b"
		const ( zero Kind = iota; One )
		var Err, err error
		type Alias = other.T
		type hidden struct{ Field int }
		type Open struct{ hidden; *other.T; A, b, C int }
		func (hidden) Method() {}
		func (o *Open) Method(a, b int, f func(c int)) (n int) { return }
		func Generic[T any](t ...T) {}`, 0))
	want := []string{
		"const One Kind = 1", "var Err error", "type Alias = a/internal/b.T",
		"type Open struct", "type Open embeds *a/internal/b.T", "type Open has A int", "type Open has C int",
		"func (*Open) Method(int, int, func(int)) int", "func Generic[T any](...T)",
	}
	if got := exportsOf(file); !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}
