//go:build linux && cgo

package nvml

import (
	"encoding/json"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const built = true

// A group of its own keeps a terminal's Ctrl-C from the child, which would look like a failing card.
var childAttributes = &syscall.SysProcAttr{Setpgid: true}

func init() {
	if len(os.Args) == 2 && os.Args[0] == childName {
		// A service manager signals every process of a unit; the parent decides when this one ends.
		signal.Ignore(syscall.SIGTERM, syscall.SIGINT)
		_ = os.WriteFile("/proc/self/comm", []byte(childName), 0) // or ps would show "exe"
		serve(os.Args[1], os.NewFile(3, "requests"), os.NewFile(4, "replies"))
		os.Exit(0)
	}
}

// serve answers requests until the parent goes. It notices that even while a call is stuck.
func serve(library string, in, out *os.File) {
	requests := make(chan request)
	go func() {
		s := &session{encoder: json.NewEncoder(out)}
		for req := range requests {
			s.answer(library, req)
		}
	}()
	for decoder := json.NewDecoder(in); ; {
		var req request
		if decoder.Decode(&req) != nil {
			return
		}
		requests <- req
	}
}

type session struct {
	encoder *json.Encoder
	lib     *library
}

func (s *session) answer(path string, req request) {
	count, failure := s.count(path)
	if failure != nil {
		s.send(reply{Failure: failure})
		return
	}
	last := reply{Driver: &s.lib.driver}
	for _, step := range steps(count, req.Skip) {
		last.Next = &step
		s.send(last)
		if step == stepEvents {
			last = reply{XIDs: s.lib.xids()}
		} else {
			last = reply{Card: s.lib.read(step, time.Duration(req.WindowUS)*time.Microsecond)}
		}
	}
	s.send(last)
}

func (s *session) count(path string) (count int, failure *Error) {
	if s.lib == nil {
		if s.lib, failure = open(path); failure != nil {
			return 0, failure
		}
	}
	return s.lib.count()
}

func (s *session) send(r reply) {
	if s.encoder.Encode(r) != nil {
		os.Exit(1)
	}
}

func steps(count int, skip []int) []int {
	all := make([]int, count, count+1)
	for i := range all {
		all[i] = i
	}
	return slices.DeleteFunc(append(all, stepEvents), func(step int) bool { return slices.Contains(skip, step) })
}

func lost(id card.Identity, why string) *card.Card {
	return &card.Card{Identity: id, Silence: card.Lost, Why: why}
}
