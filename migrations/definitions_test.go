package migrations

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestEachFileCreatesOrReplacesItsOwnObjectAndDropsNothing(t *testing.T) {
	definitions, err := ReadDefinitions(Files)
	require.NoError(t, err)
	require.NotEmpty(t, definitions.Ordered)

	commentOrString := regexp.MustCompile(`--.*|'[^']*'`)
	create := regexp.MustCompile(`(?i)\bCREATE\b`)
	for _, definition := range definitions.Ordered {
		kind := "(FUNCTION|PROCEDURE|AGGREGATE)"
		if definition.View {
			kind = "VIEW"
		}
		code := commentOrString.ReplaceAllString(definition.SQL, "")
		require.Regexp(t, `^\s*CREATE OR REPLACE `+kind+` `+regexp.QuoteMeta(definition.Name)+`\b`, code, definition.Path)
		require.Len(t, create.FindAllString(code, -1), 1, "%s must define one object", definition.Path)
		require.NotRegexp(t, `(?i)\b(DROP|CASCADE)\b`, code, "%s could remove a user's view", definition.Path)
	}
}

func TestNoFileLiesWhereItWouldBeIgnored(t *testing.T) {
	byPath, err := readSources(Files)
	require.NoError(t, err)
	require.NoError(t, fs.WalkDir(Files, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(file, "/") {
			require.Contains(t, byPath, file)
		}
		return err
	}))
}

// folder makes a folder of definitions from their SQL by path, with a recorded revision that none matches.
func folder(sources map[string]string) fstest.MapFS {
	files := fstest.MapFS{RevisionFile: {Data: []byte("revision 6 sha256 other\n")}}
	for file, sql := range sources {
		files[file] = &fstest.MapFile{Data: []byte(sql)}
	}
	return files
}

func read(t *testing.T, files fs.FS) Definitions {
	definitions, err := ReadDefinitions(files)
	require.NoError(t, err)
	return definitions
}

func TestADefinitionComesAfterThoseThatItNeeds(t *testing.T) {
	definitions := read(t, folder(map[string]string{
		"functions/a.sql":       "gpuyard.a() reads gpuyard.a and calls gpuyard_store.c()",
		"functions/store/c.sql": "gpuyard_store.c() DEFAULT gpuyard_store.d() AS $$\nBEGIN\n gpuyard.a()\nEND $$;",
		"functions/store/d.sql": "-- gpuyard.a() calls it, and isn't needed\n gpuyard_store.d() IS 'see gpuyard.a'",
		"views/a.sql":           "gpuyard.a reads gpuyard_store.b and gpuyard_store.some_table",
		"views/store/b.sql":     "gpuyard_store.b",
	}))
	var paths []string
	for _, definition := range definitions.Ordered {
		paths = append(paths, definition.Path)
	}
	require.Equal(t, []string{
		"views/store/b.sql", "views/a.sql", "functions/store/d.sql", "functions/store/c.sql", "functions/a.sql",
	}, paths)
}

func TestACircleOfDefinitionsIsNamed(t *testing.T) {
	_, err := ReadDefinitions(folder(map[string]string{"views/a.sql": "gpuyard.b", "views/b.sql": "gpuyard.a"}))
	require.ErrorContains(t, err, "views/a.sql needs views/b.sql needs views/a.sql")
}

func TestAnEditRaisesTheRevisionAndChangesTheChecksumsThatDependOnIt(t *testing.T) {
	files := folder(map[string]string{"views/a.sql": "1\n", "views/b.sql": "gpuyard.a", "views/c.sql": "3"})
	files[RevisionFile].Data = []byte(read(t, files).RevisionText())
	recorded := read(t, files)
	require.EqualValues(t, 7, recorded.Revision)

	files["views/a.sql"].Data = []byte("1\r\n")
	require.Equal(t, recorded, read(t, files), "line ends are no edit")

	files["views/a.sql"].Data = []byte("2\n")
	edited := read(t, files)
	require.EqualValues(t, 8, edited.Revision)
	require.NotEqual(t, recorded.Ordered[0].Checksum, edited.Ordered[0].Checksum)
	require.NotEqual(t, recorded.Ordered[1].Checksum, edited.Ordered[1].Checksum)
	require.Equal(t, recorded.Ordered[2].Checksum, edited.Ordered[2].Checksum)

	files[RevisionFile].Data = []byte("<<<<<<< HEAD\n")
	_, err := ReadDefinitions(files)
	require.ErrorContains(t, err, "higher revision")
}
