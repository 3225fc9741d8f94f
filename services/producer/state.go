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

// statePath lies in the spool's folder, whose lock covers it. An exporter has no spool, and so no state.
func (n *node) statePath() string {
	if n.Bus == nil || n.SpoolDir == "" {
		return ""
	}
	return filepath.Join(n.SpoolDir, "cards.json")
}

// loadState starts afresh from a damaged file. That repeats at worst the faults that still hold.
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
	// A card that another name, source or library showed is not lost.
	tracker.Resume(host.BootID()+" "+n.Node+" "+n.Source+" "+n.NVMLLibrary+" "+n.SysfsRoot, time.Now())
	return tracker
}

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
	n.note("cannot save the state of the cards", err)
}
