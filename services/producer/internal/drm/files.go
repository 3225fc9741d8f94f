package drm

import (
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// readText reads an attribute, or returns "" if it cannot. It trims NUL too, with which copies of sysfs pad their files.
func readText(dir, name string) string {
	return strings.Trim(string(proc.ReadFile(dir+"/"+name)), "\x00 \t\r\n")
}

// readNumber reads the first of the attributes that holds a whole number that is not negative.
func readNumber(dir string, names ...string) *int64 {
	for _, name := range names {
		if n, err := strconv.ParseInt(readText(dir, name), 10, 64); err == nil && n >= 0 {
			return &n
		}
	}
	return nil
}

// readPositive reads the first of the attributes that holds a whole number above zero.
func readPositive(dir string, names ...string) *int64 {
	for _, name := range names {
		if n := readNumber(dir, name); n != nil && *n > 0 {
			return n
		}
	}
	return nil
}

// scaled divides a number that may be unknown, to give the unit of its reading.
func scaled(n *int64, divisor float64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n) / divisor)
}

// parsePairs splits each line of the text into a key and a value, at the first separator.
func parsePairs(text, separator string) map[string]string {
	found := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, separator); ok {
			found[key] = strings.TrimSpace(value)
		}
	}
	return found
}
