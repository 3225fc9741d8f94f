package dcgm

import "slices"

// breakFactor is how many cadences a gap may take before it is a break, as in a log.
const breakFactor = 1.75

// interval is a tick with the time that it stands for, which is 0 if that is unknown.
type interval struct {
	*tick
	ms int64
}

// timeline chooses the ticks of one card that count, so that each moment is stored once.
//
// Where several scrapers see the card, as those of a highly available pair do, the first by name counts. The others
// fill only its breaks.
func timeline(ticks []*tick) []interval {
	scrapers := scrapersOf(ticks)

	var kept []interval
	var previousCadence int64
	for _, t := range ticks {
		outranked := false
		for name, other := range scrapers {
			outranked = outranked || (name < t.scraper && other.covers(t.unixMS))
		}
		if outranked {
			continue
		}

		// After a break a tick stands for one cadence, and the rest of the break is unknown.
		cadence := scrapers[t.scraper].cadenceMS
		next := interval{tick: t, ms: cadence}
		if len(kept) > 0 {
			gap := t.unixMS - kept[len(kept)-1].unixMS
			if !isBreak(gap, max(cadence, previousCadence)) {
				next.ms = gap
			}
		}

		kept = append(kept, next)
		previousCadence = cadence
	}
	return kept
}

func isBreak(gapMS, cadenceMS int64) bool { return float64(gapMS) > breakFactor*float64(cadenceMS) }

// scraper holds the times at which one scraper saw a card.
type scraper struct {
	timesMS []int64
	// cadenceMS is 0 if it has one tick.
	cadenceMS int64
}

func scrapersOf(ticks []*tick) map[string]*scraper {
	scrapers := map[string]*scraper{}
	for _, t := range ticks {
		s := scrapers[t.scraper]
		if s == nil {
			s = &scraper{}
			scrapers[t.scraper] = s
		}
		s.timesMS = append(s.timesMS, t.unixMS)
	}

	for _, s := range scrapers {
		s.cadenceMS = cadenceOf(s.timesMS)
	}
	return scrapers
}

// cadenceOf returns the upper quartile of the gaps. Where a pair of servers write to the same series, short and long
// gaps take turns, and the median could make every long one a break.
func cadenceOf(timesMS []int64) int64 {
	if len(timesMS) < 2 {
		return 0
	}

	gaps := make([]int64, len(timesMS)-1)
	for i := range gaps {
		gaps[i] = timesMS[i+1] - timesMS[i]
	}
	slices.Sort(gaps)
	return gaps[(len(gaps)-1)*3/4]
}

// covers reports whether the time lies between two of the scraper's ticks that have no break between them.
func (s *scraper) covers(unixMS int64) bool {
	after, _ := slices.BinarySearch(s.timesMS, unixMS)
	if after == 0 || after == len(s.timesMS) {
		return false
	}
	return !isBreak(s.timesMS[after]-s.timesMS[after-1], s.cadenceMS)
}
