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

const module = "github.com/gpuyard/gpuyard/"

func TestMain(m *testing.M) { testkit.Main(m) }

func TestGeneratedListOfTheGoAPI(t *testing.T) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, module+"libs/...")
	require.NoError(t, err)
	require.Zero(t, packages.PrintErrors(loaded))
	var lines []string
	for _, p := range loaded {
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() && !strings.Contains(p.PkgPath, "/internal/") {
				lines = append(lines, promises(object)...)
			}
		}
	}
	testkit.Recorded(t, "testdata/go-api.txt", lines)
}

// promises gives each field and method a line of its own, so that adding one breaks no other line.
func promises(object types.Object) (lines []string) {
	short := (*types.Package).Name
	line, name := types.ObjectString(object, short), object.Pkg().Name()+"."+object.Name()
	if constant, ok := object.(*types.Const); ok {
		return []string{line + " = " + constant.Val().ExactString()}
	}
	if _, ok := object.(*types.TypeName); !ok {
		return []string{line}
	}
	if structure, ok := object.Type().Underlying().(*types.Struct); ok {
		line = "type " + name + " struct"
		for i := range structure.NumFields() {
			if field := structure.Field(i); field.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprint("field ", name, ".", field.Name(), " ", types.TypeString(field.Type(), short), " ", structure.Tag(i))))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, "method "+name+"."+method.Obj().Name()+" "+types.TypeString(method.Type(), short))
		}
	}
	return append(lines, line)
}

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
