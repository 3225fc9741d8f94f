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

// The first bytes of the kinds of file that are told apart.
const (
	gzipMagic = "\x1f\x8b"
	zipMagic  = "PK\x03\x04" // An .xlsx workbook is a zip archive too.
	xlsMagic  = "\xd0\xcf\x11\xe0"
)

// File is an open log. It reads as UTF-8, though it may be UTF-16 or compressed with gzip.
type File struct {
	io.Reader
	file *os.File
	// size is the length of the file as it is stored, or 0 for a pipe.
	size int64
	// bytesRead counts towards size.
	bytesRead atomic.Int64
}

// Open opens a log, or standard input for "-".
func Open(path string) (f *File, err error) {
	f = &File{file: os.Stdin}
	if path != "-" {
		f.file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
	}
	if info, err := f.file.Stat(); err == nil && info.Mode().IsRegular() {
		f.size = info.Size()
	}

	f.Reader, err = decode(countingReader{source: f.file, count: &f.bytesRead})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return f, nil
}

// decode returns the text of a stored log, as UTF-8.
func decode(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(raw)
	magic, _ := buffered.Peek(len(zipMagic)) // An error comes again at the first Read.

	switch {
	case bytes.HasPrefix(magic, []byte(gzipMagic)):
		plain, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return textfile.NewReader(plain), nil

	case string(magic) == zipMagic, string(magic) == xlsMagic:
		return nil, errors.New("this is a workbook or an archive: save or unpack it as CSV")
	}
	return textfile.NewReader(buffered), nil
}

// countingReader adds the bytes that it reads to a count.
type countingReader struct {
	source io.Reader
	count  *atomic.Int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	c.count.Add(int64(n))
	return n, err
}

// Percent returns how much has been read, which is unknown for a pipe. It may be called while another goroutine reads.
func (f *File) Percent() (percent int64, known bool) {
	return min(100, 100*f.bytesRead.Load()/max(f.size, 1)), f.size > 0
}

// Close closes the log.
func (f *File) Close() error { return f.file.Close() }
