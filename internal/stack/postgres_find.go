package stack

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// oldestPostgres is the first major version that can detach a partition without blocking writers.
const oldestPostgres = 14

// ErrNoPostgres says that this machine has no PostgreSQL server to run.
var ErrNoPostgres = errors.New("no PostgreSQL server, version 14 or later, is installed: " +
	"run `sudo apt install postgresql`, `sudo dnf install postgresql-server` or `brew install postgresql@17`, or give --database-url")

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// FindPostgres returns the folder that holds initdb and postgres of a major version, or of the newest if that is 0.
func FindPostgres(major int) (string, error) {
	best, bestMajor := "", oldestPostgres-1
	for _, dir := range postgresFolders() {
		output, err := exec.Command(filepath.Join(dir, "postgres"), "--version").Output()
		match := versionPattern.FindSubmatch(output)
		if err != nil || match == nil {
			continue
		}
		if found, _ := strconv.Atoi(string(match[1])); found == major || major == 0 && found > bestMajor {
			best, bestMajor = dir, found
		}
	}
	switch {
	case best != "":
		return best, nil
	case major != 0:
		return "", fmt.Errorf("the data folder was made by PostgreSQL %d, which alone can open it: install that version, or name its bin folder in GPUYARD_POSTGRES_BIN", major)
	}
	return "", ErrNoPostgres
}

func postgresFolders() (dirs []string) {
	if dir := os.Getenv("GPUYARD_POSTGRES_BIN"); dir != "" {
		return []string{dir}
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if resolved, err := filepath.EvalSymlinks(initdb); err == nil {
			dirs = append(dirs, filepath.Dir(resolved))
		}
	}
	for _, pattern := range []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"} {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		dirs = append(dirs, matches...)
	}
	return dirs
}
