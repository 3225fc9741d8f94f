// Package spool is a bounded first-in, first-out queue of encoded events that survives a crash.
//
// The folder holds numbered segments and a cursor. A segment is the line "gpuyard spool 1" and then records; see
// record.go. An append reaches the kernel before it returns, so it outlives the process; Sync makes it outlive the machine.
// A lost cursor only repeats events. If the disk fails, events queue in memory behind those on disk.
package spool

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	memoryBytes = 32 << 20
	// MinBytes is the smallest bound of a folder.
	MinBytes = 64 << 10
)

// Gap counts dropped events that nobody has been told of, and spans their times.
type Gap struct{ Events, SinceUnixUS, UntilUnixUS int64 }

// Stats describes a spool.
type Stats struct {
	// Bytes waits for delivery.
	Bytes int64
	// Dropped counts the events lost since Open.
	Dropped int64
}

// Spool is safe for concurrent use, with one caller of Peek and Remove.
type Spool struct {
	log *slog.Logger

	mu       sync.Mutex
	disk     *folder // nil if there is none
	memory   []Record
	inMemory int64 // bytes
	appended int64 // records that have entered memory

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
	var err error
	if s.disk, s.gap, err = openFolder(dir, maxBytes, s.Lose); err != nil {
		return nil, fmt.Errorf("spool %s: %w", dir, err)
	}
	return s, nil
}

// Append adds records, and drops the oldest if that passes the bound.
func (s *Spool) Append(records []Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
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
		s.inMemory += r.size()
	}
	for s.inMemory > memoryBytes {
		s.Lose(s.memory[0].TimeUnixUS)
		s.popMemory()
	}
}

func (s *Spool) popMemory() {
	s.inMemory -= s.memory[0].size()
	s.memory[0] = Record{}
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

// Lose adds an event to the gap. A time of zero stands for a damaged record, whose own is unknown.
func (s *Spool) Lose(timeUnixUS int64) {
	if timeUnixUS <= 0 {
		timeUnixUS = time.Now().UnixMicro()
	}
	s.gapMu.Lock()
	defer s.gapMu.Unlock()
	if s.gap.Events == 0 {
		s.gap = Gap{SinceUnixUS: timeUnixUS}
	}
	s.gap = Gap{s.gap.Events + 1, min(s.gap.SinceUnixUS, timeUnixUS), max(s.gap.UntilUnixUS, timeUnixUS)}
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

// Stats describes the spool now.
func (s *Spool) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.inMemory
	if s.disk != nil {
		waiting += s.disk.waiting()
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
