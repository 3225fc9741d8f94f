// Package textfile reads text as people save it: UTF-8 or UTF-16, with or without a byte order mark.
package textfile

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuyard/gpuyard/internal/units"
)

// NewReader returns r's text as UTF-8 without a mark. It leaves line ends, and bytes that are not UTF-8, as they are.
func NewReader(r io.Reader) io.Reader {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, _ := buffered.Peek(3) // an error comes again at the first Read
	utf16 := func(order unicode.Endianness) io.Reader {
		return transform.NewReader(buffered, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
	}
	switch {
	case string(head) == "\xef\xbb\xbf":
		_, _ = buffered.Discard(3) // they are buffered
	case len(head) < 2:
	case head[0] == 0xff && head[1] == 0xfe, head[0] != 0 && head[1] == 0:
		return utf16(unicode.LittleEndian)
	case head[0] == 0xfe && head[1] == 0xff, head[0] == 0 && head[1] != 0:
		return utf16(unicode.BigEndian)
	}
	return buffered
}

// Read returns a whole file, or standard input for "-", as UTF-8. It refuses one over limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(NewReader(file), limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s: check that it is the right file", path, units.FormatSize(limit))
	}
	return text, nil
}
