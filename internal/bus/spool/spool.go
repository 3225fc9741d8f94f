// Package spool is a bounded first-in, first-out queue of encoded events that survives a crash.
//
// The folder holds numbered segment files and a cursor file. A segment is the line "gpuyard spool 1" and then records,
// as Record describes. An append reaches the kernel before it returns, so it survives a crash of the process, and Sync
// makes it survive a crash of the machine. If the cursor is lost, events are only repeated.
//
// A full spool drops its oldest events, and counts them in a Gap. If the disk fails, events queue in memory behind
// those on disk.
package spool

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	// maxMemoryBytes bounds the queue in memory.
	maxMemoryBytes = 32 << 20
	// MinBytes is the smallest bound of a folder.
	MinBytes = 64 << 10
)

// Gap describes dropped events that have not been reported yet. The cursor file stores its fields in this order.
type Gap struct {
	Events int64
	// SinceUnixUS is the time of the earliest of them.
	SinceUnixUS int64
	// UntilUnixUS is the time of the latest.
	UntilUnixUS int64
}

// Stats describes a spool.
type Stats struct {
	// Bytes is the size of what waits for delivery.
	Bytes int64
	// Dropped counts the events lost since Open.
	Dropped int64
}

// Spool is safe for concurrent use, with one caller of Peek and Remove.
type Spool struct {
	log *slog.Logger

	mu          sync.Mutex
	disk        *folder // nil if there is none
	memory      []Record
	memoryBytes int64 // the size of the records in memory
	appended    int64 // how many records have ever entered memory

	// The gap has its own lock, so that Lose never waits for the disk.
	gapMu   sync.Mutex
	gap     Gap
	dropped int64
}

// Open locks dir and takes up what an earlier run left there. With an empty dir the spool lives in memory.
func Open(dir string, maxBytes int64, log *slog.Logger) (*Spool, error) {
	s := &Spool{log: log}
	if dir == "" {
		return s, nil
	}
	if maxBytes < MinBytes {
		return nil, fmt.Errorf("a spool of %d bytes is too small: give at least 64KiB", maxBytes)
	}

	disk, gap, err := openFolder(dir, maxBytes, s.Lose)
	if err != nil {
		return nil, fmt.Errorf("spool %s: %w", dir, err)
	}
	s.disk = disk
	s.gap = gap
	return s, nil
}

// Append adds records, and drops the oldest if that passes the bound.
func (s *Spool) Append(records []Record) {
	s.mu.Lock()
	defer s.mu.Unlock()

	// While any record waits in memory, newer ones must follow it there to stay in order.
	if s.disk != nil && len(s.memory) == 0 {
		written, err := s.disk.append(records)
		s.saveCursor()
		if err == nil {
			return
		}

		s.log.Warn("cannot write the spool; holding events in memory", "error", err)
		records = records[written:]
	}

	for _, r := range records {
		s.appended++
		r.end = position{offset: s.appended}
		s.memory = append(s.memory, r)
		s.memoryBytes += r.size()
	}

	for s.memoryBytes > maxMemoryBytes {
		s.Lose(s.memory[0].TimeUnixUS)
		s.popMemory()
	}
}

func (s *Spool) popMemory() {
	s.memoryBytes -= s.memory[0].size()
	s.memory[0] = Record{} // lets its body be collected
	s.memory = s.memory[1:]
}

// Peek returns up to n of the oldest records, and leaves them there.
func (s *Spool) Peek(n int) []Record {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.disk != nil {
		if records := s.disk.peek(n); len(records) > 0 {
			return records
		}
	}
	return slices.Clone(s.memory[:min(n, len(s.memory))])
}

// Remove forgets the leading records that Peek returned, once they are delivered.
func (s *Spool) Remove(delivered []Record) {
	if len(delivered) == 0 {
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()

	end := delivered[len(delivered)-1].end
	if end.segment != 0 {
		s.disk.advance(end)
		s.saveCursor()
		return
	}

	for len(s.memory) > 0 && s.memory[0].end.offset <= end.offset {
		s.popMemory()
	}
}

// Lose adds an event to the gap. A time of zero stands for a damaged record, whose time is unknown.
func (s *Spool) Lose(timeUnixUS int64) {
	if timeUnixUS <= 0 {
		timeUnixUS = time.Now().UnixMicro()
	}

	s.gapMu.Lock()
	defer s.gapMu.Unlock()

	if s.gap.Events == 0 {
		s.gap = Gap{SinceUnixUS: timeUnixUS}
	}
	s.gap.Events++
	s.gap.SinceUnixUS = min(s.gap.SinceUnixUS, timeUnixUS)
	s.gap.UntilUnixUS = max(s.gap.UntilUnixUS, timeUnixUS)
	s.dropped++
}

// Gap returns the loss that is still to be reported.
func (s *Spool) Gap() Gap {
	s.gapMu.Lock()
	defer s.gapMu.Unlock()
	return s.gap
}

// Reported forgets a gap, and keeps what was lost since it was read.
func (s *Spool) Reported(g Gap) {
	s.gapMu.Lock()
	s.gap.Events -= g.Events
	s.gap.SinceUnixUS = g.UntilUnixUS
	s.gapMu.Unlock()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.saveCursor()
}

func (s *Spool) saveCursor() {
	if s.disk != nil {
		s.disk.saveCursor(s.Gap())
	}
}

// Stats says what waits, and what has been dropped.
func (s *Spool) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()

	waiting := s.memoryBytes
	if s.disk != nil {
		waiting += s.disk.waitingBytes()
	}

	s.gapMu.Lock()
	defer s.gapMu.Unlock()
	return Stats{Bytes: waiting, Dropped: s.dropped}
}

// Sync puts what was appended on the disk itself.
func (s *Spool) Sync() {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.disk != nil {
		s.disk.sync()
	}
}

// Close releases the folder. Events held in memory are recorded there as a gap.
func (s *Spool) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.disk == nil {
		return nil
	}

	for _, r := range s.memory {
		s.Lose(r.TimeUnixUS)
	}
	s.saveCursor()
	return s.disk.close()
}
