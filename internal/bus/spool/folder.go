package spool

import (
	"bytes"
	"errors"
	"fmt"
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
	// header begins every segment, and headerPrefix begins those of any version.
	header       = "gpuyard spool 1\n"
	headerPrefix = "gpuyard spool "
	headerSize   = int64(len(header))

	// A segment is closed at an eighth of the folder's bound, so that a full folder drops only that much at a time.
	segmentsPerFolder = 8
	maxSegmentBytes   = 1 << 20

	// endOfSegment is an offset beyond the end of any segment.
	endOfSegment = math.MaxInt64
)

// segment is one file of records.
type segment struct {
	number int64
	size   int64 // with the header
}

// folder is the part of a spool that is on disk. The Spool's lock guards it.
type folder struct {
	dir      string
	maxBytes int64
	lose     func(timeUnixUS int64) // counts a dropped record; the time is 0 for a damaged one

	cursorFile  *filelock.Lock // its lock keeps other processes out of the folder
	savedCursor cursor

	segments   []segment // oldest first
	offset     int64     // of the next record to deliver, in the first segment
	nextNumber int64     // of the next segment
	// tail is the last segment, if this run began it. An earlier run's may end in half a record, so none is added to.
	tail     *os.File
	unsynced bool
}

// openFolder locks a folder and finds its segments. It also returns the gap that an earlier run left unreported.
func openFolder(dir string, maxBytes int64, lose func(int64)) (*folder, Gap, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, Gap{}, fmt.Errorf("%w; choose a writable folder with --spool-dir", err)
	}
	cursorFile, err := filelock.Open(filepath.Join(dir, "cursor"))
	if err != nil {
		return nil, Gap{}, fmt.Errorf("%w; give each process a folder of its own with --spool-dir", err)
	}

	saved := readCursor(cursorFile)
	f := &folder{
		dir:         dir,
		maxBytes:    maxBytes,
		lose:        lose,
		cursorFile:  cursorFile,
		savedCursor: saved,
		offset:      headerSize,
		nextNumber:  saved.Segment + 1,
	}
	if err := f.findSegments(); err != nil {
		return nil, Gap{}, errors.Join(err, cursorFile.Close())
	}

	f.advance(position{segment: saved.Segment, offset: saved.Offset})
	return f, saved.Gap, nil
}

// saveCursor stores the place of the next record to deliver, if that or the gap has changed. After a failure the next
// call tries again.
func (f *folder) saveCursor(gap Gap) {
	c := cursor{Segment: f.nextNumber - 1, Offset: endOfSegment, Gap: gap}
	if len(f.segments) > 0 {
		c.Segment = f.segments[0].number
		c.Offset = f.offset
	}
	if c == f.savedCursor {
		return
	}

	if err := c.write(f.cursorFile); err == nil {
		f.savedCursor = c
	}
}

func (f *folder) path(number int64) string {
	return filepath.Join(f.dir, fmt.Sprintf("%016d.spool", number))
}

// findSegments lists the segments that an earlier run left, and refuses those of a newer format.
func (f *folder) findSegments() error {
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

		// A header that a crash cut short is a prefix of ours, and is no other version's.
		head, err := f.read(number, 0, headerSize)
		if err != nil {
			return err
		}
		if bytes.HasPrefix(head, []byte(headerPrefix)) && !strings.HasPrefix(header, string(head)) {
			return fmt.Errorf("%s was written by a newer gpuyard: run that version until the spool is empty", entry.Name())
		}

		f.segments = append(f.segments, segment{number: number, size: max(info.Size(), headerSize)})
		f.nextNumber = max(f.nextNumber, number+1)
	}
	return nil
}

// read returns a range of a segment's bytes, or fewer if the file ends sooner.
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

// append writes records, drops the oldest segments if that passes the bound, and returns how many records it wrote.
func (f *folder) append(records []Record) (written int, err error) {
	segmentBytes := min(f.maxBytes/segmentsPerFolder, maxSegmentBytes)

	for written < len(records) {
		if f.tail == nil || f.lastSegment().size >= segmentBytes {
			if err := f.beginSegment(); err != nil {
				return written, err
			}
		}
		last := f.lastSegment()

		// The records that fill this segment go in one write.
		var b []byte
		end := written
		for end < len(records) && last.size+int64(len(b)) < segmentBytes {
			b = records[end].appendTo(b)
			end++
		}
		if _, err := f.tail.Write(b); err != nil {
			_ = f.tail.Truncate(last.size) // if this fails too, a reader skips the fragment as damage
			f.closeTail()
			return written, err
		}

		last.size += int64(len(b))
		written = end
		f.unsynced = true
		f.evict()
	}
	return written, nil
}

func (f *folder) lastSegment() *segment { return &f.segments[len(f.segments)-1] }

// beginSegment closes the tail, and creates a new one.
func (f *folder) beginSegment() error {
	// A sync is slow, and worth it only if there is a backlog. Otherwise these records are about to be delivered.
	if len(f.segments) > 1 {
		f.sync()
	}
	f.closeTail()

	file, err := os.OpenFile(f.path(f.nextNumber), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.WriteString(header); err != nil {
		return errors.Join(err, file.Close())
	}

	f.tail = file
	f.segments = append(f.segments, segment{number: f.nextNumber, size: headerSize})
	f.nextNumber++
	return nil
}

// evict drops the oldest segments while the folder is over its bound, and counts their undelivered records as lost.
func (f *folder) evict() {
	for len(f.segments) > 1 && f.usedBytes() > f.maxBytes {
		oldest := f.segments[0].number

		for { // each turn reads up to the next damage, or to the end
			records := f.peekFirst(math.MaxInt)
			if len(records) == 0 {
				break
			}
			for _, r := range records {
				f.lose(r.TimeUnixUS)
			}
			f.offset = records[len(records)-1].end.offset
		}

		f.advance(position{segment: oldest, offset: endOfSegment})
	}
}

// peek returns up to n of the oldest records, all from one segment. It removes segments that have no more.
func (f *folder) peek(n int) []Record {
	for len(f.segments) > 0 {
		records := f.peekFirst(n)
		if len(records) > 0 || f.firstIsTail() {
			return records
		}
		f.dropFirst()
	}
	return nil
}

// peekFirst reads from the first segment only, and moves the offset past any damage at its front.
func (f *folder) peekFirst(n int) []Record {
	first := f.segments[0]
	if f.offset >= first.size {
		return nil
	}

	b, err := f.read(first.number, f.offset, first.size)
	if err != nil || len(b) == 0 {
		f.lose(0)
	}

	records := scan(b, n, func() { f.lose(0) })
	if len(records) == 0 {
		f.offset = first.size
		return nil
	}

	for i := range records {
		records[i].end = position{segment: first.number, offset: f.offset + records[i].end.offset}
	}
	f.offset = records[0].end.offset - records[0].size()
	return records
}

// advance forgets everything before end.
func (f *folder) advance(end position) {
	for len(f.segments) > 0 && f.segments[0].number < end.segment {
		f.dropFirst()
	}
	if len(f.segments) == 0 || f.segments[0].number != end.segment {
		return
	}

	size := f.segments[0].size
	f.offset = min(max(f.offset, end.offset), size)
	if f.offset == size && !f.firstIsTail() {
		f.dropFirst()
	}
}

// firstIsTail reports whether the first segment is still being written, and so must stay even when it is all delivered.
func (f *folder) firstIsTail() bool { return f.tail != nil && len(f.segments) == 1 }

func (f *folder) dropFirst() {
	// A file that cannot be removed is behind the cursor, and is removed at the next start.
	_ = os.Remove(f.path(f.segments[0].number))
	f.segments = slices.Delete(f.segments, 0, 1)
	f.offset = headerSize
}

// waitingBytes is the size of the records that are still to be delivered.
func (f *folder) waitingBytes() int64 {
	delivered := f.offset - headerSize

	var total int64
	for _, s := range f.segments {
		total += s.size - headerSize
	}
	return total - delivered
}

// usedBytes is what counts against the bound: also the headers, and the delivered part of the first segment.
func (f *folder) usedBytes() int64 {
	return f.waitingBytes() + f.offset + int64(len(f.segments))*headerSize
}

func (f *folder) sync() {
	if f.tail == nil || !f.unsynced {
		return
	}
	if err := f.tail.Sync(); err == nil {
		f.unsynced = false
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
	return f.cursorFile.Close()
}
