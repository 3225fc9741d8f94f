package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/filelock"
)

const (
	magic          = "gpuyard spool 1\n"
	firstOffset    = int64(len(magic))
	largestSegment = 1 << 20
)

type segment struct{ number, size int64 }

// folder is the part of a spool that is on disk.
type folder struct {
	dir      string
	maxBytes int64
	lose     func(timeUnixUS int64)

	cursor   *filelock.Lock
	saved    cursor
	segments []segment // oldest first
	offset   int64     // of the next record to deliver, in the first segment
	tail     *os.File  // the last segment, if this run began it: an earlier run's may end in half a record
	next     int64     // number of the next segment
	unsynced bool
}

// cursor is stored as big-endian numbers, followed by their CRC-32C.
type cursor struct {
	Segment, Offset int64
	Gap             Gap
}

func openFolder(dir string, maxBytes int64, lose func(int64)) (*folder, Gap, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, Gap{}, fmt.Errorf("%w; choose a writable folder with --spool-dir", err)
	}
	lock, err := filelock.Open(filepath.Join(dir, "cursor"))
	if err != nil {
		return nil, Gap{}, fmt.Errorf("%w; give each process a folder of its own with --spool-dir", err)
	}
	f := &folder{dir: dir, maxBytes: maxBytes, lose: lose, cursor: lock, offset: firstOffset, saved: readCursor(lock)}
	f.next = f.saved.Segment + 1
	if err := f.list(); err != nil {
		return nil, Gap{}, errors.Join(err, lock.Close())
	}
	f.advance(position{f.saved.Segment, f.saved.Offset})
	return f, f.saved.Gap, nil
}

func readCursor(r io.Reader) (c cursor) {
	stored := make([]byte, binary.Size(c)+4)
	if _, err := io.ReadFull(r, stored); err != nil {
		return c
	}
	if numbers := stored[:len(stored)-4]; crc32.Checksum(numbers, castagnoli) == binary.BigEndian.Uint32(stored[len(numbers):]) {
		_, _ = binary.Decode(numbers, binary.BigEndian, &c) // the size is c's own
	}
	return c
}

func (f *folder) saveCursor(gap Gap) {
	c := cursor{Segment: f.next - 1, Offset: math.MaxInt64, Gap: gap}
	if len(f.segments) > 0 {
		c.Segment, c.Offset = f.segments[0].number, f.offset
	}
	if c == f.saved {
		return
	}
	numbers, _ := binary.Append(nil, binary.BigEndian, c) // c has a fixed size
	if _, err := f.cursor.WriteAt(binary.BigEndian.AppendUint32(numbers, crc32.Checksum(numbers, castagnoli)), 0); err == nil {
		f.saved = c
	}
}

func (f *folder) path(number int64) string {
	return filepath.Join(f.dir, fmt.Sprintf("%016d.spool", number))
}

func (f *folder) list() error {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		digits, isSegment := strings.CutSuffix(entry.Name(), ".spool")
		number, err := strconv.ParseInt(digits, 10, 64)
		if !isSegment || err != nil || number <= 0 {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		head, err := f.read(number, 0, firstOffset)
		if err != nil {
			return err
		}
		if bytes.HasPrefix(head, []byte("gpuyard spool ")) && !strings.HasPrefix(magic, string(head)) {
			return fmt.Errorf("%s was written by a newer gpuyard: run that version until the spool is empty", entry.Name())
		}
		f.segments = append(f.segments, segment{number, max(info.Size(), firstOffset)})
		f.next = max(f.next, number+1)
	}
	return nil
}

func (f *folder) read(number, from, to int64) ([]byte, error) {
	file, err := os.Open(f.path(number))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	b := make([]byte, to-from)
	n, err := file.ReadAt(b, from)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return b[:n], err
}

// append returns how many records it wrote.
func (f *folder) append(records []Record) (written int, err error) {
	segmentBytes := min(f.maxBytes/8, largestSegment)
	for written < len(records) {
		if f.tail == nil || f.segments[len(f.segments)-1].size >= segmentBytes {
			if err := f.begin(); err != nil {
				return written, err
			}
		}
		last := &f.segments[len(f.segments)-1]
		var b []byte
		end := written
		for ; end < len(records) && last.size+int64(len(b)) < segmentBytes; end++ {
			b = records[end].appendTo(b)
		}
		if _, err := f.tail.Write(b); err != nil {
			_ = f.tail.Truncate(last.size) // else a reader steps over the fragment
			f.closeTail()
			return written, err
		}
		last.size += int64(len(b))
		written, f.unsynced = end, true
		f.evict()
	}
	return written, nil
}

func (f *folder) begin() error {
	if len(f.segments) > 1 { // there is a backlog, which is worth the wait
		f.sync()
	}
	f.closeTail()
	file, err := os.OpenFile(f.path(f.next), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.WriteString(magic); err != nil {
		return errors.Join(err, file.Close())
	}
	f.tail, f.segments = file, append(f.segments, segment{f.next, firstOffset})
	f.next++
	return nil
}

// evict drops the oldest segments while the folder is over its bound.
func (f *folder) evict() {
	for len(f.segments) > 1 && f.waiting()+f.offset+int64(len(f.segments))*firstOffset > f.maxBytes {
		doomed := f.segments[0].number
		for records := f.peekFirst(math.MaxInt); len(records) > 0; records = f.peekFirst(math.MaxInt) {
			for _, r := range records {
				f.lose(r.TimeUnixUS)
			}
			f.offset = records[len(records)-1].end.offset
		}
		f.advance(position{doomed, math.MaxInt64})
	}
}

func (f *folder) peek(n int) []Record {
	for len(f.segments) > 0 {
		if records := f.peekFirst(n); len(records) > 0 || f.isTail() {
			return records
		}
		f.dropFirst()
	}
	return nil
}

// peekFirst reads from the first segment only, and moves the cursor past damage at its front.
func (f *folder) peekFirst(n int) []Record {
	first := f.segments[0]
	if f.offset >= first.size {
		return nil
	}
	b, err := f.read(first.number, f.offset, first.size)
	if err != nil || len(b) == 0 {
		f.lose(0)
	}
	records, _ := scan(b, n, func() { f.lose(0) })
	if len(records) == 0 {
		f.offset = first.size
		return nil
	}
	for i := range records {
		records[i].end = position{first.number, f.offset + records[i].end.offset}
	}
	f.offset = records[0].end.offset - records[0].size()
	return records
}

// advance forgets everything before end.
func (f *folder) advance(end position) {
	for len(f.segments) > 0 && f.segments[0].number < end.segment {
		f.dropFirst()
	}
	if len(f.segments) > 0 && f.segments[0].number == end.segment {
		if f.offset = min(max(f.offset, end.offset), f.segments[0].size); f.offset == f.segments[0].size && !f.isTail() {
			f.dropFirst()
		}
	}
}

func (f *folder) isTail() bool { return f.tail != nil && len(f.segments) == 1 }

func (f *folder) dropFirst() {
	_ = os.Remove(f.path(f.segments[0].number)) // one that stays is behind the cursor, and goes at the next start
	f.segments, f.offset = slices.Delete(f.segments, 0, 1), firstOffset
}

func (f *folder) waiting() int64 {
	total := firstOffset - f.offset
	for _, s := range f.segments {
		total += s.size - firstOffset
	}
	return total
}

func (f *folder) sync() {
	if f.tail != nil && f.unsynced {
		f.unsynced = f.tail.Sync() != nil
	}
}

func (f *folder) closeTail() {
	if f.tail != nil {
		_ = f.tail.Close() // every write has been checked
		f.tail = nil
	}
}

func (f *folder) close() error {
	f.sync()
	f.closeTail()
	return f.cursor.Close()
}
