package inspect

import (
	"math"
	"slices"

	"github.com/gpuyard/gpuyard/internal/optional"
)

// This file compares the GPUs of a job, round by round. Load alone proves nothing, since pipeline stages differ and a
// first rank does more. A GPU is a suspect only if its hardware is slower, or if the job has fallen out of step.

const (
	// workingPercent is the utilisation under which a GPU has paused, as for a checkpoint.
	workingPercent = 20
	// loadedPercent is the utilisation from which no card lowers its clock for want of work.
	loadedPercent = 50

	// A clock is slow from this share below the peers'. The busiest card meets its power limit first and gives up some
	// of its clock for that, so one that draws more than its peers, and is not hot, must be slower still.
	slowClock       = 0.20
	slowCappedClock = 0.35
	drawsMore       = 1.1
	// levelClock is the share within which a clock is level with the peers' again.
	levelClock = 0.10
	hotCelsius = 83

	// Loads are in step within stepPoints of one another, and apart from apartPoints.
	stepPoints  = 12
	apartPoints = 20
	// heldBack is the share of their usual work under which peers count as held back.
	heldBack = 0.8
)

// loadSignals are those by which a GPU's load is compared with its peers'.
var loadSignals = []signal{smActive, utilization}

// symptom is why a GPU is suspected of holding its peers back.
type symptom int

const (
	noSymptom symptom = iota
	hasSlowClock
	hasWeakLink
	fellOutOfStep
	symptomCount
)

// pace is how a job ran when its GPUs were in step.
type pace struct {
	inStep spell
	known  bool
	usual  figures
}

// lag is how one GPU has compared with its peers.
type lag struct {
	// suspicion is nil unless it is a suspect.
	suspicion *suspicion

	// level has, for each signal, the run of rounds in which it was known to be level with them.
	level [signalCount]spell
}

// suspicion sums up the rounds in which a GPU was a suspect.
type suspicion struct {
	spell
	rounds [symptomCount]int // in which it had each
	own    sums
	peers  sums
	count  int // of its peers
	// lapsed says that it was no suspect in the last round. A second such round ends the suspicion.
	lapsed bool
}

// symptom is the one that it had most often.
func (s *suspicion) symptom() symptom {
	return symptom(slices.Index(s.rounds[:], slices.Max(s.rounds[:])))
}

// peerGroup is the GPUs of one model in a job.
type peerGroup struct {
	members  []*holding
	rankings [signalCount]ranking
}

// judgePace compares each GPU with the gang's others of its model.
func (g *gang) judgePace(r round, rules Rules) {
	if len(g.holdings) < 2 {
		return
	}

	byModel := map[string][]*holding{}
	for _, h := range g.holdings {
		if !h.alone || !isKnown(h.last[utilization]) {
			h.lag = lag{}
			continue
		}
		model := optional.OrZero(h.gpu.Name)
		byModel[model] = append(byModel[model], h)
	}

	for _, members := range byModel {
		group := peerGroup{members: members}
		for s := range signalCount {
			group.rankings[s] = rank(members, s)
		}

		// The gang's pace is known only where its GPUs are all alike, and all measured.
		usual := unknownFigures
		if len(members) == len(g.holdings) {
			usual = g.pace.follow(&group, r, rules)
		}
		group.judge(r, usual)
	}
}

// follow notes a round in which the GPUs work in step, and returns their usual figures.
func (p *pace) follow(group *peerGroup, r round, rules Rules) figures {
	const newWeight = 0.2

	medians := group.mediansWithout(unknownFigures)
	isUneven := func(s signal) bool {
		ranked := group.rankings[s]
		return len(ranked) > 0 && ranked[len(ranked)-1]-ranked[0] >= apartPoints
	}

	switch {
	case slices.ContainsFunc(loadSignals, isUneven):
		p.inStep = spell{}
	case medians[utilization] >= loadedPercent:
		p.inStep.extend(r.startUS, r.length)
		if p.inStep.lasted(rules.StragglerAfter / 2) {
			for s, value := range medians {
				if p.known && isKnown(p.usual[s]) {
					value = p.usual[s] + newWeight*(value-p.usual[s])
				}
				p.usual[s] = value
			}
			p.known = true
		}
	}

	if !p.known {
		return unknownFigures
	}
	return p.usual
}

func (g *peerGroup) mediansWithout(own figures) (medians figures) {
	for s := range medians {
		medians[s] = g.rankings[s].quantileWithout(0.5, own[s])
	}
	return medians
}

// judge extends or ends each member's suspicion. A round in which the peers pause has no say.
func (g *peerGroup) judge(r round, usual figures) {
	peers := make([]figures, len(g.members))
	symptoms := make([]symptom, len(g.members))
	suspects := 0
	for i, h := range g.members {
		peers[i] = g.mediansWithout(h.last)
		symptoms[i] = g.symptomOf(h, peers[i], usual)
		if symptoms[i] != noSymptom {
			suspects++
		}
	}

	// Where many are slow, none is apart.
	if suspects > max(1, len(g.members)/4) {
		clear(symptoms)
	}

	for i, h := range g.members {
		if peers[i][utilization] >= workingPercent {
			h.lag.noteSymptom(r, symptoms[i], h.last, peers[i], len(g.members)-1)
			h.lag.noteLevel(r, h.last, peers[i])
		}
	}
}

func (g *peerGroup) symptomOf(h *holding, peers, usual figures) symptom {
	own := h.last
	switch {
	case own[utilization] < workingPercent:
		return noSymptom
	case isSlow(own, peers):
		return hasSlowClock
	case !g.standsApart(own, peers):
		return noSymptom
	case hasFewerLinks(own, peers):
		return hasWeakLink
	case areHeldBack(peers, usual) && !g.mayBeFirstRank(h):
		return fellOutOfStep
	}
	return noSymptom
}

// isSlow reports whether a GPU has work to do, and does it at a lower clock than its peers.
func isSlow(own, peers figures) bool {
	limit := slowClock
	if own[watts] > drawsMore*peers[watts] && !isHot(own) {
		limit = slowCappedClock
	}

	isLoaded := own[utilization] >= min(loadedPercent, peers[utilization])
	return isLoaded && !waitsForPeers(own, peers) && clockDeficit(own, peers) >= limit
}

// waitsForPeers reports whether a GPU has time to spare, and no trouble that would explain its clock.
func waitsForPeers(own, peers figures) bool {
	isTroubled := isHot(own) || isThrottled(own)
	computesMore := own[smActive] > peers[smActive] // Its peers' utilisation is then that of spinning.
	return own[utilization] <= peers[utilization]-apartPoints && !computesMore && !isTroubled
}

func isThrottled(own figures) bool { return own[throttled] >= 0.5 }

func clockDeficit(own, peers figures) float64 { return 1 - own[clockMHz]/peers[clockMHz] }

func isHot(own figures) bool { return own[celsius] >= hotCelsius }

func hasFewerLinks(own, peers figures) bool {
	return own[pcieLanes] <= peers[pcieLanes]/2 || own[nvlinks] <= peers[nvlinks]-1
}

// standsApart reports whether a GPU's load is far from its peers', while theirs are in step.
func (g *peerGroup) standsApart(own, peers figures) bool {
	return slices.ContainsFunc(loadSignals, func(s signal) bool {
		ranked := g.rankings[s]
		spread := ranked.quantileWithout(0.95, own[s]) - ranked.quantileWithout(0.05, own[s])
		return len(ranked) >= 3 && spread <= stepPoints && math.Abs(own[s]-peers[s]) >= apartPoints
	})
}

// areHeldBack reports whether the peers do less than they did in step. Peers that spin while they wait keep their
// utilisation, and show it by SM activity or power.
func areHeldBack(peers, usual figures) bool {
	return slices.ContainsFunc([]signal{smActive, utilization, watts}, func(s signal) bool {
		return peers[s] <= heldBack*usual[s]
	})
}

// mayBeFirstRank reports whether a GPU is the job's first on its node. Which node has the first rank is unknown.
func (g *peerGroup) mayBeFirstRank(h *holding) bool {
	index := h.gpu.DeviceIndex
	return index == nil || !slices.ContainsFunc(g.members, func(other *holding) bool {
		return other.gpu.Node.Name == h.gpu.Node.Name && number(other.gpu.DeviceIndex) < float64(*index)
	})
}

func (l *lag) noteSymptom(r round, found symptom, own, peers figures, peerCount int) {
	s := l.suspicion
	switch {
	case found != noSymptom:
		if s == nil {
			s = &suspicion{}
			l.suspicion = s
		}
		s.extend(r.startUS, r.length)
		s.rounds[found]++
		s.own.add(own)
		s.peers.add(peers)
		s.count = peerCount
		s.lapsed = false

	case s != nil && !s.lapsed:
		s.lapsed = true
	default:
		l.suspicion = nil
	}
}

// noteLevel extends or ends the runs in which a GPU is level with its peers.
func (l *lag) noteLevel(r round, own, peers figures) {
	for s := range signalCount {
		if isLevel(s, own[s], peers[s]) {
			l.level[s].extend(r.startUS, r.length)
		} else {
			l.level[s] = spell{}
		}
	}
}

// isLevel reports whether a GPU's reading is known to be as good as its peers'.
func isLevel(s signal, own, peers float64) bool {
	switch s {
	case clockMHz:
		return 1-own/peers < levelClock
	case utilization, smActive:
		return math.Abs(own-peers) <= stepPoints
	case pcieLanes:
		return own > peers/2
	case nvlinks:
		return own > peers-0.5
	}
	return false
}
