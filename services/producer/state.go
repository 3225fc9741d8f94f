package producer

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// statePath returns the file that keeps the cards' state across restarts, or "" if there is no spool on disk. It lies
// in the spool's folder, so the spool's lock keeps other producers from it.
func (n *node) statePath() string {
	if n.Bus == nil || n.SpoolDir == "" {
		return ""
	}
	return filepath.Join(n.SpoolDir, "cards.json")
}

// loadState returns the saved tracker, or a new one if the file is missing or damaged. Starting afresh at worst
// repeats the faults that still hold.
func (n *node) loadState() *health.Tracker {
	tracker := &health.Tracker{}
	saved, err := os.ReadFile(n.statePath())
	if err == nil {
		err = json.Unmarshal(saved, tracker)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.Log.Warn("ignoring the saved state of the cards", "file", n.statePath(), "error", err)
		tracker = &health.Tracker{}
	}

	host := proc.FS(n.ProcRoot)
	tracker.Booted = host.BootTime()

	// A change of these settings counts as a reboot, so that the cards which the old settings showed are not reported
	// as lost. The text is stored in the file.
	boot := host.BootID() + " " + n.Node + " " + n.Source + " " + n.NVMLLibrary + " " + n.SysfsRoot
	tracker.Resume(boot, time.Now())
	return tracker
}

// saveState replaces the file in one step, if the tracker has changed. After a failure the next tick tries again.
func (n *node) saveState() {
	path := n.statePath()
	if path == "" || !n.tracker.Changed {
		return
	}

	text, err := json.Marshal(n.tracker)
	if err == nil {
		err = os.WriteFile(path+".new", text, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}

	n.tracker.Changed = err != nil
	n.logProblem("cannot save the state of the cards", err)
}
