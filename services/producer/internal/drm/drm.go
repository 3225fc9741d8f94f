// Package drm reads AMD and Intel cards from sysfs, and their processes from DRM fdinfo, with no vendor library.
package drm

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// Source reads the cards. It keeps the last counters, from which rates follow. It is not safe for concurrent use.
type Source struct {
	Sysfs   string
	Proc    proc.FS
	Timeout time.Duration // for the files of all cards, which are read side by side
	Rescan  time.Duration // between searches of old processes for newly opened cards

	last    map[string]sample      // by folder
	pending map[string]chan sample // reads that have not returned
	clients clients
}

// ErrNoCards says that sysfs has no AMD or Intel card.
var ErrNoCards = errors.New("no AMD or Intel GPU is in class/drm")

// Read reads every card.
func (s *Source) Read(now time.Time) ([]card.Card, error) {
	samples := s.samples(now)
	if len(samples) == 0 {
		return nil, ErrNoCards
	}
	use := s.clients.read(s.Proc, now, s.Rescan)
	cards := make([]card.Card, 0, len(samples))
	for _, dir := range slices.SortedFunc(maps.Keys(samples), byNumber) {
		current := samples[dir]
		c := current.since(s.last[dir])
		if c.Silence == "" {
			use[c.PCI].apply(&c)
			s.addROCm(&c)
		}
		cards = append(cards, c)
	}
	s.last = samples
	return cards, nil
}

func byNumber(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// samples reads the cards side by side, because a hung amdgpu blocks reads of its files.
func (s *Source) samples(now time.Time) map[string]sample {
	found, started := map[string]sample{}, map[string]bool{}
	pending := map[string]chan sample{}
	for dir, id := range s.identities() {
		if pending[dir] = s.pending[dir]; pending[dir] == nil {
			result := make(chan sample, 1)
			go func() { result <- readSample(dir, id, now) }()
			pending[dir], started[dir] = result, true
		}
		found[dir] = sample{card: card.Card{Identity: id, Silence: card.Stalled, Why: "a read of the card's files in sysfs did not return"}}
	}
	deadline := time.Now().Add(s.Timeout)
	for dir, result := range pending {
		if started[dir] {
			select {
			case found[dir] = <-result:
				delete(pending, dir)
				continue
			case <-time.After(time.Until(deadline)):
			}
		}
		if len(result) > 0 {
			if late := <-result; started[dir] {
				found[dir] = late
			}
			delete(pending, dir)
		}
	}
	s.pending = pending
	return found
}

var vendors = map[string]string{"0x1002": card.AMD, "0x8086": card.Intel}

// identities numbers each vendor's cards from 0, in the order of their DRM numbers.
func (s *Source) identities() map[string]card.Identity {
	root := filepath.Join(s.Sysfs, "class", "drm")
	found, counts := map[string]card.Identity{}, map[string]int{}
	for _, name := range slices.SortedFunc(slices.Values(proc.Names(root)), byNumber) {
		if _, err := strconv.Atoi(strings.TrimPrefix(name, "card")); err != nil {
			continue // a connector or a render node
		}
		dir := filepath.Join(root, name)
		if vendor := vendors[text(dir, "device/vendor")]; vendor != "" {
			found[dir] = s.identify(dir, vendor, counts[vendor])
			counts[vendor]++
		}
	}
	return found
}

func (s *Source) identify(dir, vendor string, index int) card.Identity {
	uevent := pairs(text(dir, "device/uevent"), "=")
	id := s.last[dir].card.Identity
	if id.PCI == "" || id.PCI != uevent["PCI_SLOT_NAME"] {
		id = card.Identity{Vendor: vendor, PCI: proc.Text(uevent["PCI_SLOT_NAME"]), Files: []string{filepath.Base(dir)},
			Name: proc.Text(cmp.Or(text(dir, "device/product_name"), strings.TrimSpace(uevent["DRIVER"]+" "+uevent["PCI_ID"])))}
		if serial := text(dir, "device/unique_id"); serial != "" {
			id.UUID = "GPU-" + proc.Text(serial) // as ROCm writes it
		}
		for _, name := range proc.Names(filepath.Join(dir, "device", "drm")) {
			if strings.HasPrefix(name, "renderD") {
				id.Files = append(id.Files, name)
			}
		}
	}
	id.Index = index
	return id
}

// HasNVIDIA reports whether an NVIDIA display or 3D controller is on the PCI bus, whether or not it has a driver.
func HasNVIDIA(sysfs string) bool {
	root := filepath.Join(sysfs, "bus", "pci", "devices")
	return slices.ContainsFunc(proc.Names(root), func(name string) bool {
		return text(root, name+"/vendor") == "0x10de" && strings.HasPrefix(text(root, name+"/class"), "0x03")
	})
}

// text reads an attribute. Copies of sysfs trees pad their files with NUL.
func text(dir, name string) string {
	return strings.Trim(string(proc.ReadFile(dir+"/"+name)), "\x00 \t\r\n")
}

// number reads the first of the attributes that holds a whole number that is not negative.
func number(dir string, names ...string) *int64 {
	for _, name := range names {
		if n, err := strconv.ParseInt(text(dir, name), 10, 64); err == nil && n >= 0 {
			return &n
		}
	}
	return nil
}

func pairs(text, separator string) map[string]string {
	found := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, separator); ok {
			found[key] = strings.TrimSpace(value)
		}
	}
	return found
}
