package smilog

import (
	"slices"
	"time"
)

// These thresholds tell the gaps within a tick from the pauses between ticks.
const (
	// minPause is the gap that a short log must have somewhere to count as more than one tick.
	minPause = 100 * time.Millisecond
	// shortLogGaps is the number of gaps below which a log is short.
	shortLogGaps = 32
	// maxGapInTick is the longest usual gap between the rows of one tick.
	maxGapInTick = 500 * time.Millisecond
	// jitter is how much the time of a row varies by itself.
	jitter = 20 * time.Millisecond
	// maxSlowTickRows is the most rows that count as one tick if they lie further apart than jitter.
	maxSlowTickRows = 16
	// slowGPUGap is how long one GPU may take to answer.
	slowGPUGap = 900 * time.Millisecond
	// clearTicks is the number of ticks that a log must exceed to show their shape clearly.
	clearTicks = 3
)

// tickShape returns the least gap between two ticks, or 0 if the gaps show none, and the usual number of rows in one.
// It takes the smallest tick for which gaps within ticks are far shorter than those between them.
func tickShape(times []time.Time) (pause time.Duration, rows int) {
	gaps := make([]time.Duration, len(times)-1)
	for i := range gaps {
		gaps[i] = times[i+1].Sub(times[i]).Abs()
	}
	if len(gaps) == 0 {
		return 0, len(times)
	}

	// With two GPUs or more, at least half of all gaps lie within ticks, so this one does.
	sorted := slices.Sorted(slices.Values(gaps))
	gapInTick := sorted[len(sorted)/3]
	longest := sorted[len(sorted)-1]
	if longest < minPause && (len(sorted) < shortLogGaps || gapInTick == 0) {
		return 0, len(times)
	}
	if gapInTick > maxGapInTick {
		return 0, 1
	}

	firstPause, _ := slices.BinarySearch(sorted, 3*gapInTick+jitter)
	if firstPause == len(sorted) {
		return 0, 1
	}

	pause = median(sorted[firstPause:]) / 2
	rows = usualRun(gaps, pause)
	if gapInTick > jitter && rows > maxSlowTickRows {
		return 0, 1 // This is one GPU, logged fast, with a few breaks.
	}
	return pause, rows
}

// usualRun returns the number of rows between two pauses that accounts for the most rows.
func usualRun(gaps []time.Duration, pause time.Duration) int {
	rowsByRun := map[int]int{}
	run := 1
	usual := 1

	// The added pause ends the last run.
	for _, gap := range append(gaps, pause) {
		if gap < pause {
			run++
			continue
		}

		rowsByRun[run] += run
		if rowsByRun[run] > rowsByRun[usual] {
			usual = run
		}
		run = 1
	}
	return usual
}

// showsTickClearly reports whether the times show a tick of that many rows clearly enough to overrule the user.
// Rows less than slowGPUGap apart may be several GPUs that answer slowly, with no pause between ticks.
func showsTickClearly(times []time.Time, rows int) bool {
	if len(times) <= clearTicks*rows {
		return false
	}
	if rows != 1 {
		return true
	}

	span := times[len(times)-1].Sub(times[0]).Abs()
	return span > time.Duration(len(times)-1)*slowGPUGap
}
