package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/drm"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// sources reads the cards of every vendor that was asked for.
type sources struct {
	nvml *nvml.Supervisor
	drm  *drm.Source
}

// reading is one pass over all sources.
type reading struct {
	nvml.Reading
	nvmlErr, drmErr error
}

func newSources(c Config) *sources {
	s := &sources{}
	if c.Source != SourceDRM {
		s.nvml = &nvml.Supervisor{Library: c.NVMLLibrary, Interval: c.Interval, Timeout: c.DriverTimeout}
	}
	if c.Source != SourceNVML {
		s.drm = &drm.Source{Sysfs: c.SysfsRoot, Proc: proc.FS(c.ProcRoot), Timeout: c.DriverTimeout, Rescan: c.refresh()}
	}
	return s
}

func (s *sources) read(ctx context.Context, now time.Time) (r reading) {
	var others []card.Card
	if s.drm != nil { // first, because its rates divide by the time between reads
		others, r.drmErr = s.drm.Read(now)
	}
	if s.nvml != nil {
		r.Reading, r.nvmlErr = s.nvml.Read(ctx)
	}
	r.Cards = append(r.Cards, others...)
	return r
}

func (s *sources) close() {
	if s.nvml != nil {
		s.nvml.Close()
	}
}

func (r reading) outages() map[string]health.Outage {
	if r.nvmlErr == nil {
		return nil
	}
	return map[string]health.Outage{card.NVIDIA: {Silence: nvml.SilenceOf(r.nvmlErr), Why: r.nvmlErr.Error()}}
}

// problem says why there are no cards, if there are none.
func (r reading) problem(c Config) error {
	if len(r.Cards) > 0 {
		return nil
	}
	if r.nvmlErr != nil && (!nvml.Absent(r.nvmlErr) || drm.HasNVIDIA(c.SysfsRoot)) {
		return fmt.Errorf("waiting for the NVIDIA driver: %w", r.nvmlErr)
	}
	problems := []error{ErrNoGPU, r.nvmlErr}
	if r.drmErr != nil {
		problems = append(problems, fmt.Errorf("%w of %s", r.drmErr, c.SysfsRoot))
	}
	return errors.Join(append(problems,
		errors.New("run `gpuyard doctor` to learn more, give --wait-for-gpu to keep looking, or try a simulated fleet with --source sim"))...)
}
