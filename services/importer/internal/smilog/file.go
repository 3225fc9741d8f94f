package smilog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

// File is an open log. It reads as UTF-8, though it may be UTF-16 or compressed with gzip.
type File struct {
	io.Reader
	file *os.File
	size int64
	read atomic.Int64
}

// Open opens a log, or standard input for "-".
func Open(path string) (f *File, err error) {
	f = &File{file: os.Stdin}
	if path != "-" {
		if f.file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	if info, err := f.file.Stat(); err == nil && info.Mode().IsRegular() {
		f.size = info.Size()
	}
	if f.Reader, err = decode(counted{f}); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

func decode(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(raw)
	magic, _ := buffered.Peek(4) // an error comes again at the first Read
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		plain, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return textfile.NewReader(plain), nil
	case string(magic) == "PK\x03\x04", string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("this is a workbook or an archive: save or unpack it as CSV")
	}
	return textfile.NewReader(buffered), nil
}

type counted struct{ *File }

func (c counted) Read(p []byte) (int, error) {
	n, err := c.file.Read(p)
	c.read.Add(int64(n))
	return n, err
}

// Percent returns how much has been read. It is unknown for a pipe.
func (f *File) Percent() (percent int64, known bool) {
	return min(100, 100*f.read.Load()/max(f.size, 1)), f.size > 0
}

// Close closes the log.
func (f *File) Close() error { return f.file.Close() }
