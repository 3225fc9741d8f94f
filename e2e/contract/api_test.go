package contract

import (
	"crypto/sha256"
	"fmt"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

// module is the prefix of the project's own import paths.
const module = "github.com/gpuyard/gpuyard/"

func TestMain(m *testing.M) { testkit.Main(m) }

func TestGeneratedListOfTheGoAPI(t *testing.T) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, module+"libs/...")
	require.NoError(t, err)
	require.Zero(t, packages.PrintErrors(loaded))

	var lines []string
	for _, pkg := range loaded {
		if strings.Contains(pkg.PkgPath, "/internal/") {
			continue
		}

		scope := pkg.Types.Scope()
		for _, name := range scope.Names() {
			if object := scope.Lookup(name); object.Exported() {
				lines = append(lines, apiLines(object)...)
			}
		}
	}

	testkit.Recorded(t, "testdata/go-api.txt", lines)
}

// apiLines describes one exported declaration. Each field and method has a line of its own, so that adding one changes
// no other line.
func apiLines(object types.Object) []string {
	declaration := types.ObjectString(object, packageName)
	switch object := object.(type) {
	case *types.Const:
		return []string{declaration + " = " + object.Val().ExactString()}
	case *types.TypeName:
		name := object.Pkg().Name() + "." + object.Name()
		lines := methodLines(name, object.Type())
		if structure, ok := object.Type().Underlying().(*types.Struct); ok {
			declaration = "type " + name + " struct"
			lines = append(lines, fieldLines(name, structure)...)
		}
		return append(lines, declaration)
	default:
		return []string{declaration}
	}
}

// fieldLines describes the exported fields of a struct, with their tags.
func fieldLines(typeName string, structure *types.Struct) []string {
	var lines []string
	for i := range structure.NumFields() {
		field := structure.Field(i)
		if !field.Exported() {
			continue
		}

		fieldType := types.TypeString(field.Type(), packageName)
		line := "field " + typeName + "." + field.Name() + " " + fieldType + " " + structure.Tag(i)
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

// methodLines describes the exported methods of a type, including those that need a pointer.
func methodLines(typeName string, typ types.Type) []string {
	var lines []string
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if method.Obj().Exported() {
			signature := types.TypeString(method.Type(), packageName)
			lines = append(lines, "method "+typeName+"."+method.Obj().Name()+" "+signature)
		}
	}
	return lines
}

// packageName qualifies a type by its package's name, and not by the whole import path.
func packageName(pkg *types.Package) string { return pkg.Name() }

// The list has each migration's hash, so that an edit to a released migration fails this test.
func TestGeneratedListOfMigrations(t *testing.T) {
	paths, err := filepath.Glob("../../migrations/*.sql")
	require.NoError(t, err)

	var lines []string
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		lines = append(lines, fmt.Sprintf("%s %x", filepath.Base(path), sha256.Sum256(content)))
	}

	testkit.Recorded(t, "testdata/migrations.txt", lines)
}
