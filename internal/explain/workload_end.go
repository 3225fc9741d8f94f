package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
)

// hangLimit is how long a job may outlive a card that broke under it. Its other ranks wait until a collective times
// out, which by PyTorch's defaults takes 10 or 30 minutes.
const hangLimit = 35 * time.Minute

// breakingFaults are the kinds that stop the work on a card.
var breakingFaults = []events.FaultKind{
	events.FaultXID, events.FaultLost, events.FaultStalled, events.FaultECC, events.FaultSXID, events.FaultNVLinkDown,
}

// signalNames are Linux's, which need not be those of the machine that tells the story.
var signalNames = map[int64]string{
	1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL",
	11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM",
}

// judgeHardware says whether the hardware was to blame for the end. That stays unknown where faults are.
func (s *Story) judgeHardware() {
	if s.StartedAt == nil || s.EndedAt == nil || s.Faults == nil {
		return
	}
	fault := s.faultAtEnd()
	s.HardwareToBlame = new(fault != nil && fault.Class == string(events.ClassHardware))
}

// faultAtEnd returns the first fault that may have ended the workload, and one of the hardware before one of the
// application. It is nil if the end has a better explanation.
func (s *Story) faultAtEnd() *query.WorkloadFault {
	explained := []events.JobState{events.JobCompleted, events.JobOutOfMemory, events.JobPreempted}
	if s.EndedAt == nil || slices.Contains(explained, s.State) {
		return nil
	}

	for _, class := range []events.FaultClass{events.ClassHardware, events.ClassApplication} {
		for i, fault := range s.Faults {
			limit := sightMargin
			if class == events.ClassHardware && slices.Contains(breakingFaults, events.FaultKind(fault.Kind)) {
				limit = hangLimit
			}
			if fault.Class == string(class) && s.EndedAt.Sub(fault.Time) <= limit {
				return &s.Faults[i]
			}
		}
	}
	return nil
}

func (s *Story) describeEnd() string {
	switch s.State {
	case events.JobRunning:
		return s.describeOOMKill()
	case events.JobSuspended:
		return "It is suspended" + s.because() + "."
	case events.JobWaiting:
		return "It has been waiting since " + s.clock(s.waitingSince) + s.because() + "."
	case stateRefused:
		return "It was refused at " + s.clock(*s.EndedAt) + s.because() + "."
	}
	if s.EndedAt == nil {
		return "When and how it ended is unknown."
	}
	return joinSentences(s.describeExit(), s.describeManner(), s.describeOOMKill(), s.describeBlame())
}

// describeExit says when it ended, with its code and the fault that came with that.
func (s *Story) describeExit() string {
	at := s.clock(*s.EndedAt)
	fault := s.faultAtEnd()
	if fault != nil {
		at += ", " + formatDistance(s.EndedAt.Sub(fault.Time)) + " " + s.nameFault(*fault)
	}

	switch {
	case s.ExitCode != nil:
		return fmt.Sprintf("Exit %d at %s.", *s.ExitCode, at)
	case s.Reporter == nil && fault == nil && s.State == events.JobEnded:
		return "How it ended is unknown: only `gpuyard run`, Docker and schedulers report an exit code."
	case s.Reporter == nil:
		return "It was last seen at " + at + "."
	case *s.Reporter != reporterAdmission:
		return "It ended at " + at + ". Its exit code is unknown."
	case s.grant != nil && s.grant.Action == events.GrantExpired:
		return "Its grant expired at " + at + s.because() + ". Its exit code is unknown."
	}
	return "Its grant ended at " + at + s.because() + ". Its exit code is unknown."
}

// describeManner says who or what stopped it. It leaves out a signal that a fault explains.
func (s *Story) describeManner() string {
	switch {
	case s.State == events.JobTimedOut && s.TimeLimitMS != nil:
		return "It was stopped at its time limit of " + units.FormatSeconds(float64(*s.TimeLimitMS)/1000) + "."
	case s.State == events.JobTimedOut:
		return "It was stopped at its time limit."
	case s.State == events.JobCancelled:
		return "It was cancelled" + s.because() + "."
	case s.State == events.JobPreempted:
		return "It was preempted" + s.because() + "."
	case s.State == events.JobOutOfMemory && s.OOMKilledAt == nil:
		return "It was killed for want of the host's memory."
	case s.State == events.JobOutOfMemory || s.faultAtEnd() != nil:
		return ""
	case s.Signal == nil:
		return s.describeStatus()
	}

	if name := signalNames[*s.Signal]; name != "" {
		return "It was ended by " + name + "."
	}
	return fmt.Sprintf("It was ended by signal %d.", *s.Signal)
}

// describeStatus reads an exit code of 128 and a signal, which is all that a wrapping script or a container tells.
func (s *Story) describeStatus() string {
	const signalled = 128
	if name := signalNames[optional.OrZero(s.ExitCode)-signalled]; name != "" {
		return "That code usually stands for " + name + "."
	}
	return ""
}

func (s *Story) describeOOMKill() string {
	if s.OOMKilledAt == nil {
		return ""
	}
	text := "The host's OOM killer killed one of its processes at " + s.clock(*s.OOMKilledAt)
	if s.State == events.JobOutOfMemory {
		return text + ": it lacked the host's memory, not a GPU's."
	}
	return text + "."
}

// describeBlame says whether the hardware was to blame, if there is anything to be blamed for.
func (s *Story) describeBlame() string {
	fault := s.faultAtEnd()
	switch {
	case s.HardwareToBlame == nil:
		return ""
	case *s.HardwareToBlame:
		return joinSentences(s.describeEarlierLag(fault.GPUID), "The hardware is the likely cause.")
	case fault != nil:
		return "Such a fault comes from the program, and not from the hardware."
	case s.State == events.JobFailed:
		return "No recorded fault of the hardware explains that."
	}
	return ""
}

// describeEarlierLag says how a card that broke had already held the workload back.
func (s *Story) describeEarlierLag(gpuID *string) string {
	for _, f := range slices.Backward(s.Findings) {
		switch {
		case f.Kind != events.FindingStraggler || gpuID == nil || !slices.Contains(f.GPUIDs, *gpuID):
		case f.ClockBelowPeersPercent != nil:
			return fmt.Sprintf("That card had run %.0f%% below its peers' clock.", *f.ClockBelowPeersPercent)
		default:
			return "That card had held its peers back."
		}
	}
	return ""
}

// because is the reason for its state, to end a sentence with.
func (s *Story) because() string {
	if s.Reason == nil || *s.Reason == "" {
		return ""
	}
	return ": " + strings.TrimSuffix(*s.Reason, ".")
}
