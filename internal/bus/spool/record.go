package spool

import (
	"encoding/binary"
	"hash/crc32"
)

// Record is an encoded event. On disk, with big-endian numbers, it is:
//
//	length of the rest after the checksum (4) | CRC-32C of that rest (4) |
//	time (8) | imported (1) | id (32) | length of the subject (2) | subject | body
type Record struct {
	Subject    string
	ID         string
	TimeUnixUS int64
	Imported   bool
	Body       []byte

	end position
}

// position is a byte in a segment. In segment 0, the memory, it counts records.
type position struct{ segment, offset int64 }

const (
	frameSize = 8
	fixedSize = 8 + 1 + 32 + 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (r Record) size() int64 { return int64(frameSize + fixedSize + len(r.Subject) + len(r.Body)) }

func (r Record) appendTo(b []byte) []byte {
	start := len(b)
	b = binary.BigEndian.AppendUint32(b, uint32(r.size()-frameSize))
	b = binary.BigEndian.AppendUint32(b, 0)
	b = binary.BigEndian.AppendUint64(b, uint64(r.TimeUnixUS))
	var flagAndID [33]byte
	if r.Imported {
		flagAndID[0] = 1
	}
	copy(flagAndID[1:], r.ID)
	b = binary.BigEndian.AppendUint16(append(b, flagAndID[:]...), uint16(len(r.Subject)))
	b = append(append(b, r.Subject...), r.Body...)
	binary.BigEndian.PutUint32(b[start+4:], crc32.Checksum(b[start+frameSize:], castagnoli))
	return b
}

// parse reads the record at the start of b, and reports false if no whole and intact one is there.
func parse(b []byte) (Record, bool) {
	if len(b) < frameSize+fixedSize {
		return Record{}, false
	}
	length := int64(binary.BigEndian.Uint32(b))
	if length < fixedSize || length > int64(len(b)-frameSize) {
		return Record{}, false
	}
	rest := b[frameSize : frameSize+length]
	subjectEnd := fixedSize + int(binary.BigEndian.Uint16(rest[fixedSize-2:]))
	if subjectEnd > len(rest) || crc32.Checksum(rest, castagnoli) != binary.BigEndian.Uint32(b[4:]) {
		return Record{}, false
	}
	return Record{
		TimeUnixUS: int64(binary.BigEndian.Uint64(rest)), Imported: rest[8] == 1, ID: string(rest[9:41]),
		Subject: string(rest[fixedSize:subjectEnd]), Body: rest[subjectEnd:],
	}, true
}

// scan returns up to n records of b, and how many bytes it passed. It steps over damage to the next intact record, and
// calls damaged once for each stretch.
func scan(b []byte, n int, damaged func()) (records []Record, passed int64) {
	inDamage := false
	for passed < int64(len(b)) && len(records) < n {
		r, ok := parse(b[passed:])
		switch {
		case ok:
			passed += r.size()
			r.end.offset, inDamage = passed, false
			records = append(records, r)
		case len(records) > 0:
			return records, passed // the damage is counted when it is at the front
		default:
			if !inDamage {
				damaged()
			}
			passed, inDamage = passed+1, true
		}
	}
	return records, passed
}
