package contract

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

// imports maps each package to those that it imports. The project's own are named without the module.
type imports map[string][]string

func loadImports(t *testing.T, env ...string) (graph imports, own []string) {
	loaded, err := packages.Load(&packages.Config{
		Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps, Dir: "../..", Env: append(os.Environ(), env...),
	}, "./...")
	require.NoError(t, err)
	require.Zero(t, packages.PrintErrors(loaded))
	graph = imports{}
	for p := range packages.Postorder(loaded) {
		name, isOwn := strings.CutPrefix(p.PkgPath, module)
		for imported := range p.Imports {
			graph[name] = append(graph[name], strings.TrimPrefix(imported, module))
		}
		if isOwn && !forTests.MatchString(name) {
			own = append(own, name)
		}
	}
	return graph, own
}

var forTests = regexp.MustCompile(`^internal/testkit|test$`)

// chain returns how a package reaches a match, or nil. It goes only through packages that pass.
func (g imports) chain(from string, banned *regexp.Regexp, through func(string) bool, seen map[string]bool) []string {
	for _, next := range g[from] {
		if banned.MatchString(next) {
			return []string{from, next}
		}
		if !seen[next] && through(next) {
			seen[next] = true
			if rest := g.chain(next, banned, through, seen); rest != nil {
				return append([]string{from}, rest...)
			}
		}
	}
	return nil
}

// serviceNames lists the folders of services/, so that the rules apply to a new service from its first commit.
func serviceNames(t *testing.T) []string {
	entries, err := os.ReadDir("../../services")
	require.NoError(t, err)

	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	require.NotEmpty(t, names)
	return names
}

func TestImportRules(t *testing.T) {
	graph, own := loadImports(t, "GOOS=linux", "CGO_ENABLED=1")
	forbid := func(rule, from, banned string, through func(string) bool) {
		matched := 0
		for _, name := range own {
			if regexp.MustCompile(from).MatchString(name) {
				matched++
				require.Nil(t, graph.chain(name, regexp.MustCompile(banned), through, map[string]bool{}), rule)
			}
		}
		require.NotZero(t, matched, "%s: no package matches %s", rule, from)
	}
	anything, ours := func(string) bool { return true }, func(name string) bool { return slices.Contains(own, name) }

	services := serviceNames(t)
	for i, service := range services {
		others := strings.Join(slices.Delete(slices.Clone(services), i, i+1), "|")
		forbid("no service imports another", "^services/"+service, "^services/("+others+")", anything)
		if service != "recorder" && service != "console" {
			forbid("only recorder and console reach pgx", "^services/"+service, "jackc/pgx", anything)
		}
	}
	forbid("internal imports no service", "^internal/", "^services/", anything)
	forbid("libs imports no service, NVML or NATS server", "^libs/", "^services/|go-nvml|nats-server", anything)
	forbid("libs does not pull in the package that makes secrets", "^libs/", "^internal/access", anything)
	forbid("the product imports no test code", ".", "^internal/testkit|^testing$|testify", ours)
	const io = `^(os|net|syscall|log|database/sql|io/fs)(/|$)|nats-io|jackc|zmq|prometheus`
	for _, pure := range []string{"services/router/internal/decide", "services/planner/internal/decide", "services/admission/internal/decide", "libs/schedule", "internal/fleet"} {
		forbid("a package that decides imports no I/O", "^"+pure+"$", io, ours)
	}
}

func TestOnePackageImportsNVMLAndOnlyWithCgoOnLinux(t *testing.T) {
	for env, want := range map[string]int{"GOOS=linux CGO_ENABLED=1": 1, "GOOS=linux CGO_ENABLED=0": 0, "GOOS=darwin CGO_ENABLED=1": 0} {
		graph, own := loadImports(t, strings.Fields(env)...)
		importers := slices.DeleteFunc(own, func(name string) bool {
			return !slices.ContainsFunc(graph[name], func(imported string) bool { return strings.Contains(imported, "go-nvml") })
		})
		require.Len(t, importers, want, env)
	}
}
