package importer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// bookmark keeps the place of an unfinished import in a file. It only saves time: without it, an import begins again
// and adds no duplicate. A finished import has none, so that the next one also finds what the server got late.
type bookmark struct {
	// The stream has every sample from Since up to Reached.
	Since   time.Time `json:"since"`
	Reached time.Time `json:"reached"`

	// path is empty if the place cannot be kept.
	path    string
	resumed bool
	notes   *prometheusNotes
}

// openBookmark finds where an import of the same series into the same stream has stopped, if that is within the range.
// Otherwise the bookmark is at the range's start.
func openBookmark(source *prometheusSource, streamCreated time.Time) *bookmark {
	mark := &bookmark{Since: source.Since, Reached: source.Since, notes: source.notes}
	if source.StateDir == "" {
		return mark
	}

	name := events.ContentID(
		source.client.Identity(), source.Selector, source.NodeLabel, streamCreated.UTC().Format(time.RFC3339Nano))
	mark.path = filepath.Join(source.StateDir, name+".json")

	var saved bookmark
	text, err := os.ReadFile(mark.path)
	if err != nil || json.Unmarshal(text, &saved) != nil {
		return mark
	}

	if !saved.Since.After(source.Since) && saved.Reached.After(source.Since) && saved.Reached.Before(source.Until) {
		mark.Reached = saved.Reached
		mark.resumed = true
		mark.notes.resume(saved.Reached)
	}
	return mark
}

// advance notes that the stream has every sample before a time.
func (b *bookmark) advance(reached time.Time) {
	b.Reached = reached
	if b.path == "" {
		return
	}

	if err := b.save(); err != nil {
		b.notes.say(fmt.Sprintf("If this import stops, it must begin again: %v", err))
		b.path = ""
	}
}

// save need not be atomic, since a damaged file counts as none.
func (b *bookmark) save() error {
	text, err := json.Marshal(b)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(b.path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(b.path, text, 0o600)
}

func (b *bookmark) remove() {
	_ = os.Remove(b.path) // An import with no row has written none.
}

// explain adds the next step to the error that has stopped an import.
func (b *bookmark) explain(err error) error {
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}

	switch {
	case !b.Reached.After(b.Since):
		return err
	case b.path == "":
		return fmt.Errorf("%w\nTo go on, run the command again with --since %s", err, b.Reached.Format(time.RFC3339))
	}
	return fmt.Errorf("%w\nThe same command goes on from %s", err, showTime(b.Reached))
}
