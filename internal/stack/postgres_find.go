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
	"run `sudo apt install postgresql`, `sudo dnf install postgresql-server` or `brew install postgresql@17`, " +
	"or give --database-url")

// packageFolders match where Debian, PGDG's RPMs and Homebrew put the server's programs.
var packageFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// FindPostgres returns the folder that holds initdb and postgres of a major version, or of the newest if that is 0.
func FindPostgres(major int) (string, error) {
	best := ""
	bestMajor := oldestPostgres - 1
	for _, dir := range postgresFolders() {
		found, ok := majorVersion(dir)
		if ok && (found == major || (major == 0 && found > bestMajor)) {
			best = dir
			bestMajor = found
		}
	}

	switch {
	case best != "":
		return best, nil
	case major != 0:
		return "", fmt.Errorf("the data folder was made by PostgreSQL %d, which alone can open it: "+
			"install that version, or name its bin folder in GPUYARD_POSTGRES_BIN", major)
	}
	return "", ErrNoPostgres
}

// majorVersion asks the server program in a folder. It reports false if there is none that runs.
func majorVersion(dir string) (int, bool) {
	output, err := exec.Command(filepath.Join(dir, "postgres"), "--version").Output()
	match := versionPattern.FindSubmatch(output)
	if err != nil || match == nil {
		return 0, false
	}
	major, _ := strconv.Atoi(string(match[1])) // the pattern matches only digits
	return major, true
}

// postgresFolders lists where to look: only GPUYARD_POSTGRES_BIN if that is set, else the PATH and then the packages.
func postgresFolders() []string {
	if dir := os.Getenv("GPUYARD_POSTGRES_BIN"); dir != "" {
		return []string{dir}
	}

	var dirs []string
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if resolved, err := filepath.EvalSymlinks(initdb); err == nil {
			dirs = append(dirs, filepath.Dir(resolved))
		}
	}
	for _, pattern := range packageFolders {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		dirs = append(dirs, matches...)
	}
	return dirs
}
