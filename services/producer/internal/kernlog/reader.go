package kernlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// One Poll reads this much at most, and leaves the rest for the next.
const (
	maxBytes = 16 << 20
	maxXIDs  = 4096
	maxLine  = 8 << 10
)

// Reader follows one log through rotation. It never blocks, and is not safe for concurrent use.
type Reader struct {
	path    string
	parser  parser
	fd      int
	opened  fs.FileInfo // nil while closed
	offset  int64
	buffer  []byte
	partial []byte
	live    bool // the end has been reached once
}

// New returns a reader of the log at path, which need not exist yet.
func New(path string, procFS proc.FS) *Reader {
	return &Reader{path: path, buffer: make([]byte, 2*maxLine),
		parser: parser{bootID: procFS.BootID(), boot: procFS.BootTime(), uuids: map[string]string{}}}
}

// Poll returns the XIDs since the last call. The first call returns those that the log already holds.
func (r *Reader) Poll(now time.Time) (found []XID, err error) {
	if err := r.open(); err != nil {
		return nil, err
	}
	for total := 0; total < maxBytes && len(found) < maxXIDs; {
		n, err := syscall.Read(r.fd, r.buffer)
		switch {
		case n > 0:
			total, r.offset = total+n, r.offset+int64(n)
			found = append(found, r.lines(r.buffer[:n], now)...)
		case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.EINTR): // EPIPE: the ring overran us, and goes on
		case err == nil || errors.Is(err, syscall.EAGAIN):
			return append(found, r.finish(total == 0, now)...), nil
		default:
			r.Close()
			return found, fmt.Errorf("read %s: %w", r.path, err)
		}
	}
	return found, nil
}

// finish takes a last line that has no end once it has stopped growing, and lets go of a file that was rotated.
func (r *Reader) finish(quiet bool, now time.Time) (found []XID) {
	if quiet {
		found = r.lines([]byte("\n"), now)
	}
	r.live = r.live || len(r.partial) == 0
	if current, err := os.Stat(r.path); err == nil && r.opened.Mode().IsRegular() && (!os.SameFile(current, r.opened) || current.Size() < r.offset) {
		r.Close()
	}
	return found
}

// lines drops NUL bytes, which is all that UTF-16 adds to the driver's ASCII.
func (r *Reader) lines(chunk []byte, now time.Time) (found []XID) {
	for _, b := range chunk {
		if b == 0xA0 { // the end of a no-break space, in a log that was copied from a page
			b = ' '
		}
		if b != '\n' && b != '\r' {
			if b != 0 && b < 0x80 && len(r.partial) < maxLine {
				r.partial = append(r.partial, b)
			}
			continue
		}
		if bytes.Contains(r.partial, []byte("NVRM: ")) {
			if x, ok := r.parser.parse(string(r.partial), now, !r.live); ok {
				found = append(found, x)
			}
		}
		r.partial = r.partial[:0]
	}
	return found
}

// open uses a bare descriptor: an os.File would wait for /dev/kmsg to have more.
func (r *Reader) open() error {
	if r.opened != nil {
		return nil
	}
	info, err := os.Stat(r.path)
	if err != nil {
		return err
	}
	if r.fd, err = syscall.Open(r.path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0); err != nil {
		return &fs.PathError{Op: "open", Path: r.path, Err: err}
	}
	r.opened, r.offset, r.partial, r.parser.copies = info, 0, r.partial[:0], nil
	if info.Mode().IsRegular() && info.Size() > maxBytes {
		r.offset, _ = syscall.Seek(r.fd, -maxBytes, io.SeekEnd)
	}
	return nil
}

// Close releases the log. A later Poll opens it again.
func (r *Reader) Close() {
	if r.opened != nil {
		_ = syscall.Close(r.fd)
		r.opened = nil
	}
}
