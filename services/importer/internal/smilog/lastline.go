package smilog

import (
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/internal/sheet"
)

// A log that is still being written may end in the middle of a value, so that 433.78 reads as 43. This file decides
// whether a last line with no line end can be trusted.

const (
	// uuidLength is the length of "GPU-" and a UUID.
	uuidLength = 40
	// minSteadyLength is the shortest number that is taken as complete because an earlier row ended with it.
	// A shorter one could be the start of a longer value by chance.
	minSteadyLength = 4
	// wattsDecimals is the number of decimals with which nvidia-smi writes power.
	wattsDecimals = 2
)

// rowEnd is a row's final cell, with the GPU that it belongs to.
type rowEnd struct {
	gpu  string
	cell string
}

// isComplete reports whether the final cell of a line with no line end cannot be the start of a longer value.
func (p *parser) isComplete(cell string, row *Row, l sheet.Line) bool {
	last := p.layout.lastField()
	endsWithSeparator := strings.HasSuffix(strings.TrimSpace(l.Text), string(p.separator))
	hasOpenQuote := strings.Count(l.Text, `"`)%2 == 1

	// The punctuation may settle it, whatever the field.
	switch {
	case last == ignored, endsWithSeparator && cell != "", strings.HasSuffix(cell, "]"):
		return true
	case hasOpenQuote, cell == "":
		return false
	case strings.HasSuffix(l.Text, `"`), strings.EqualFold(cell, "n/a"):
		return true
	case p.separator == ' ' && strings.Contains(l.Text, "  ") && len(l.Text) == len(p.previousLine):
		return true // The columns are aligned, and the line is as long as the one before.
	}

	repeated := slices.Contains(p.recentEnds[:], rowEnd{gpu: row.Identifier(), cell: cell})
	switch {
	case last == timestamp && p.previousStamp == "":
		return len(cell) == len(sheet.SMILayout)
	case last == timestamp, last == timestampRest:
		return len(p.layout.stamp(sheet.Split(l.Text, p.separator))) == len(p.previousStamp)
	case quantities[last] != nil:
		return p.isCompleteNumber(last, cell) || repeated && len(cell) >= minSteadyLength
	case last == reasons:
		return len(cell) == len("0x0000000000000000")
	case last > reasons && last <= reasonPowerBrake, last == busID:
		return true // No part of such a value is valid alone, and this one has been read.
	}
	return repeated || last == uuid && len(cell) == uuidLength
}

// isCompleteNumber reports whether no digit can be missing from the end of a number.
func (p *parser) isCompleteNumber(f field, cell string) bool {
	digits, unit := sheet.SplitNumber(cell)
	if unit != "" {
		return true
	}

	mark := strings.LastIndexAny(digits, ".,")
	if quantities[f] == &watts {
		return mark > 0 && len(digits)-mark-1 == wattsDecimals
	}
	if mark >= 0 {
		return false
	}

	// A whole number is complete if one more digit would put it out of range.
	_, err := quantities[f].parse(digits+"0", p.layout.columns[f].unit, '.')
	return err != nil || digits == "0"
}
