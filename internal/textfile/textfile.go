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

// These are the byte order marks that a file may begin with.
const (
	markUTF8         = "\xef\xbb\xbf"
	markLittleEndian = "\xff\xfe"
	markBigEndian    = "\xfe\xff"
)

const bufferBytes = 64 << 10

// NewReader returns r's text as UTF-8 without a mark. It leaves line ends, and bytes that are not UTF-8, as they are.
func NewReader(r io.Reader) io.Reader {
	buffered := bufio.NewReaderSize(r, bufferBytes)
	head, _ := buffered.Peek(len(markUTF8)) // An error comes again at the first Read.
	if string(head) == markUTF8 {
		_, _ = buffered.Discard(len(markUTF8)) // This cannot fail, since the bytes are buffered.
		return buffered
	}
	if len(head) < 2 {
		return buffered
	}

	// UTF-16 with no mark shows in its first character: one of the two bytes of an ASCII character is zero.
	switch {
	case string(head[:2]) == markLittleEndian, head[0] != 0 && head[1] == 0:
		return fromUTF16(buffered, unicode.LittleEndian)
	case string(head[:2]) == markBigEndian, head[0] == 0 && head[1] != 0:
		return fromUTF16(buffered, unicode.BigEndian)
	}
	return buffered
}

func fromUTF16(r io.Reader, order unicode.Endianness) io.Reader {
	return transform.NewReader(r, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
}

// Open opens a file, or standard input for "-". It gives the bytes as they are, and NewReader makes text of them.
func Open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(path)
}

// Read returns a whole file, or standard input for "-", as UTF-8. It refuses one over limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	text, err := io.ReadAll(io.LimitReader(NewReader(file), limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s: check that it is the right file", path, units.FormatSize(limit))
	}
	return text, nil
}
