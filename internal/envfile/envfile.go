// Package envfile finds, reads and writes the file that tells commands where a deployment is: KEY=value lines, unquoted.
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

// Load reads the named file, or none for "none". With no name it reads the default folder's, or else the machine's.
func Load(path string) (map[string]string, error) {
	if path == "none" {
		return nil, nil
	}
	if path != "" {
		return Read(path)
	}
	for _, path := range []string{filepath.Join(DefaultDir(), "env"), Machine} {
		if values, err := Read(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return values, err
		}
	}
	return nil, nil
}

// Read also takes what people add when they edit the file: comments, blank lines, "export" and quotes.
func Read(path string) (map[string]string, error) {
	text, err := textfile.Read(path, 1<<20)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x1a", "").Replace(string(text)), "\n")
	for i, line := range lines {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, value, found := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		if !found { // the line may be a secret, so it is not shown
			return nil, fmt.Errorf("%s, line %d: write KEY=value", path, i+1)
		}
		value = strings.TrimSpace(value)
		if last := len(value) - 1; last > 0 && value[0] == value[last] && strings.ContainsAny(value[:1], `"'`) {
			value = value[1:last]
		}
		values[strings.TrimSpace(key)] = value
	}
	return values, nil
}

// Write replaces the file in one step, for its owner's eyes only.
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
