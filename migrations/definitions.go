package migrations

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A Definition is the source file of one view or function.
type Definition struct {
	Path string // such as views/gpus.sql
	Name string // with its schema, such as gpuyard.gpus
	View bool
	SQL  string
	// Checksum covers the file and all the definitions that it needs, since PostgreSQL copies some of
	// what it finds in them, such as the columns behind a *.
	Checksum string
}

// Public reports whether the definition is in the schema gpuyard.
func (d Definition) Public() bool { return strings.HasPrefix(d.Name, "gpuyard.") }

// upgradePart matches what a definition needs only while the first release's tables of samples have partitions.
var upgradePart = regexp.MustCompile(`(?ms)^-- \+upgrade Begin\n.*?^-- \+upgrade End\n`)

// Upgraded returns the definition for a database that has all its samples in blocks.
func (d Definition) Upgraded() Definition {
	if upgradePart.MatchString(d.SQL) {
		d.SQL = upgradePart.ReplaceAllString(d.SQL, "")
		d.Checksum += " upgraded"
	}
	return d
}

// Definitions are all the views and functions of one build.
type Definitions struct {
	// Ordered has each definition after those that it needs.
	Ordered []Definition
	// Revision is higher in a later build than in any earlier one whose definitions differ.
	Revision int64
	// Checksum covers every definition.
	Checksum string
}

// RevisionFile is the file that records a revision with the checksum of its definitions.
const RevisionFile = "revision.txt"

const revisionFormat = "revision %d sha256 %s\n"

// RevisionText is what RevisionFile holds once these definitions are recorded.
func (d Definitions) RevisionText() string {
	return fmt.Sprintf(revisionFormat, d.Revision, d.Checksum)
}

// ReadDefinitions reads the definitions in a folder that is laid out like Files.
//
// If they differ from those that RevisionFile records, they get the next revision. So a build made
// before `make generate` has recorded an edit already counts as newer.
func ReadDefinitions(files fs.FS) (Definitions, error) {
	byPath, err := readSources(files)
	if err != nil {
		return Definitions{}, err
	}
	ordered, err := inDependencyOrder(byPath)
	if err != nil {
		return Definitions{}, err
	}

	hash := sha256.New()
	for _, definition := range ordered {
		fmt.Fprintln(hash, definition.Path, definition.Checksum)
	}
	definitions := Definitions{Ordered: ordered, Checksum: fmt.Sprintf("%x", hash.Sum(nil))}

	recorded, err := fs.ReadFile(files, RevisionFile)
	if err != nil {
		return Definitions{}, err
	}
	var recordedChecksum string
	if _, err := fmt.Sscanf(string(recorded), revisionFormat, &definitions.Revision, &recordedChecksum); err != nil {
		return Definitions{}, fmt.Errorf("read migrations/%s: %w; after a merge, keep only the line with the "+
			"higher revision, and run `make generate`", RevisionFile, err)
	}
	if recordedChecksum != definitions.Checksum {
		definitions.Revision++
	}
	return definitions, nil
}

// folders are where definitions lie, with what each holds.
var folders = []struct {
	path   string
	schema string
	views  bool
}{
	{path: "functions", schema: "gpuyard"},
	{path: "functions/store", schema: "gpuyard_store"},
	{path: "views", schema: "gpuyard", views: true},
	{path: "views/store", schema: "gpuyard_store", views: true},
}

// readSources returns the definitions by their paths, with no checksums yet.
func readSources(files fs.FS) (map[string]Definition, error) {
	byPath := map[string]Definition{}
	for _, folder := range folders {
		paths, err := fs.Glob(files, folder.path+"/*.sql")
		if err != nil {
			return nil, err
		}
		for _, file := range paths {
			content, err := fs.ReadFile(files, file)
			if err != nil {
				return nil, err
			}
			byPath[file] = Definition{
				Path: file,
				Name: folder.schema + "." + strings.TrimSuffix(path.Base(file), ".sql"),
				View: folder.views,
				// A checkout with Windows line ends must have the same checksums.
				SQL: strings.ReplaceAll(string(content), "\r\n", "\n"),
			}
		}
	}
	return byPath, nil
}

// inDependencyOrder puts each definition after those that it needs, and gives it its checksum.
// Otherwise functions come before views, which keeps the locks on views short.
func inDependencyOrder(byPath map[string]Definition) ([]Definition, error) {
	var ordered []Definition
	checksums := map[string]string{} // of the definitions in ordered

	var add func(file string, neededBy []string) error
	add = func(file string, neededBy []string) error {
		if _, added := checksums[file]; added {
			return nil
		}
		chain := append(slices.Clone(neededBy), file)
		if slices.Contains(neededBy, file) {
			return fmt.Errorf("definitions need each other in a circle: %s; write one of them in plpgsql",
				strings.Join(chain, " needs "))
		}

		definition := byPath[file]
		hash := sha256.New()
		fmt.Fprint(hash, definition.SQL)
		for _, needed := range mentionedPaths(definition.SQL) {
			if _, exists := byPath[needed]; !exists || needed == file {
				continue // a table, or the definition's own name
			}
			if err := add(needed, chain); err != nil {
				return err
			}
			fmt.Fprint(hash, checksums[needed])
		}

		definition.Checksum = fmt.Sprintf("%x", hash.Sum(nil))
		checksums[file] = definition.Checksum
		ordered = append(ordered, definition)
		return nil
	}

	for _, file := range slices.Sorted(maps.Keys(byPath)) {
		if err := add(file, nil); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}

var (
	// notLookedUp matches the text whose names PostgreSQL does not look up when it creates an object:
	// comments, strings, and the statements of a plpgsql body.
	notLookedUp = regexp.MustCompile(`--.*|'[^']*'|(?ms:^BEGIN$.*?^END \$\$)`)
	// qualifiedName matches a name in one of our schemas. A bracket after it makes it a function's.
	qualifiedName = regexp.MustCompile(`\bgpuyard(_store)?\.(\w+)(\(?)`)
)

// mentionedPaths returns the path that each name in the SQL would have as a definition.
func mentionedPaths(sql string) []string {
	var paths []string
	for _, match := range qualifiedName.FindAllStringSubmatch(notLookedUp.ReplaceAllString(sql, " "), -1) {
		folder := "views"
		if isCall := match[3] != ""; isCall {
			folder = "functions"
		}
		if inStore := match[1] != ""; inStore {
			folder += "/store"
		}
		paths = append(paths, folder+"/"+match[2]+".sql")
	}
	return paths
}
