// Package envfile finds, reads and writes the file that tells commands where a deployment is.
// The file has one KEY=value on each line, and is written without quotes.
package envfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

// Machine is the file that every user of a joined machine reads.
const Machine = "/etc/gpuyard/client.env"

const maxFileBytes = 1 << 20

// plainLineEnds turns every line end into LF, and drops the Ctrl-Z with which old editors end a file.
var plainLineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x1a", "")

// DefaultDir is where `gpuyard up` keeps its data, and its file "env".
func DefaultDir() string {
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "gpuyard")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "gpuyard")
	}
	return "/var/lib/gpuyard"
}

// Load reads the named file, or nothing if the path is "none". With no path it reads the file in DefaultDir, or else
// the machine's. It is no error if neither is there or open to this user.
func Load(path string) (map[string]string, error) {
	if path == "none" {
		return nil, nil
	}
	if path != "" {
		return Read(path)
	}

	for _, candidate := range []string{filepath.Join(DefaultDir(), "env"), Machine} {
		values, err := Read(candidate)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		}
		return values, err
	}
	return nil, nil
}

// Read returns a file's values. It allows what people add when they edit it: comments, blank lines, "export" and quotes.
func Read(path string) (map[string]string, error) {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}

	values := map[string]string{}
	lines := strings.Split(plainLineEnds.Replace(string(text)), "\n")
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}

		key, value, found := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		if !found {
			// The line may be a secret, so it is not shown.
			return nil, fmt.Errorf("%s, line %d: write KEY=value", path, i+1)
		}
		values[strings.TrimSpace(key)] = unquote(strings.TrimSpace(value))
	}
	return values, nil
}

// unquote removes a matching pair of single or double quotes. It reads no escapes.
func unquote(value string) string {
	last := len(value) - 1
	if last > 0 && value[0] == value[last] && strings.ContainsAny(value[:1], `"'`) {
		return value[1:last]
	}
	return value
}

// Write replaces the file in one step. Only its owner can read it.
func Write(path string, values map[string]string) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text.WriteString(key + "=" + values[key] + "\n")
	}

	if err := os.WriteFile(path+".new", []byte(text.String()), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
