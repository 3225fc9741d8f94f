// Package kernlog follows the kernel log for the NVIDIA driver's XID lines. It reads /dev/kmsg, or a file as dmesg,
// syslog or journalctl write it.
package kernlog

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// XID is one line.
type XID struct {
	// Key is the same whenever the line is read, and differs from that of any other line.
	Key       string
	Time      time.Time
	PCI, UUID string // the UUID is known if an earlier line gave it
	Code      int64
	PID       int // 0 if the line names none
	Text      string
	Backlog   bool // it was there before the reader started
}

var (
	xidLine  = regexp.MustCompile(`NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)]*\): (\d{1,9}), ?(.*)`)
	uuidLine = regexp.MustCompile(`NVRM: GPU at (?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})\S*: (GPU-[0-9a-fA-F-]{36})`)
	pidField = regexp.MustCompile(`^pid='?(\d{1,9})`)

	kmsgStamp   = regexp.MustCompile(`^\d+,\d+,(\d{1,15}),[^;]*;`)
	uptimeStamp = regexp.MustCompile(`\[ *(\d{1,9}\.\d+)\]`)
	dateStamps  = []struct {
		pattern *regexp.Regexp
		layouts []string
	}{
		{regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?`),
			[]string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04:05Z07:00"}},
		{regexp.MustCompile(`[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?(?: \d{4})?`), []string{"Jan _2 15:04:05 2006", time.Stamp}},
	}
)

const (
	maxCards = 256
	// maxDrift is how far a fresh line's time since boot may be from our clock before the clock is believed instead.
	maxDrift = 10 * time.Second
)

// parser turns lines into XIDs.
type parser struct {
	bootID string
	boot   time.Time
	uuids  map[string]string
	stamp  string
	copies map[string]int // of each line under that stamp
}

func (p *parser) parse(line string, now time.Time, backlog bool) (XID, bool) {
	at := strings.Index(line, "NVRM: ")
	if at < 0 {
		return XID{}, false
	}
	stamp, message := strings.TrimSpace(line[:at]), strings.TrimSpace(line[at:])
	if m := uuidLine.FindStringSubmatch(message); m != nil && len(p.uuids) < maxCards {
		p.uuids[address(m[1])] = m[2]
	}
	m := xidLine.FindStringSubmatch(message)
	if m == nil {
		return XID{}, false
	}
	x := XID{PCI: address(m[1]), UUID: p.uuids[address(m[1])], Text: proc.Text(m[3]), Backlog: backlog}
	x.Code, _ = strconv.ParseInt(m[2], 10, 64)
	if pid := pidField.FindStringSubmatch(m[3]); pid != nil {
		x.PID, _ = strconv.Atoi(pid[1])
	}
	x.Time, x.Key = p.when(stamp, now, backlog)
	x.Key += " " + message + " " + strconv.Itoa(p.count(stamp, message))
	return x, true
}

func address(text string) string { return strings.ToLower(text[len(text)-len("0000:00:00"):]) + ".0" }

// count tells apart equal lines with equal stamps.
func (p *parser) count(stamp, message string) int {
	const maxLines = 4096
	if p.copies == nil || stamp != p.stamp || len(p.copies) == maxLines {
		p.stamp, p.copies = stamp, map[string]int{}
	}
	p.copies[message]++
	return p.copies[message]
}

// when returns a line's time, and the part of its key that places it in time.
func (p *parser) when(stamp string, now time.Time, backlog bool) (time.Time, string) {
	if t, text := parseDate(stamp, now); text != "" {
		return t, text
	}
	var uptime time.Duration
	if m := kmsgStamp.FindStringSubmatch(stamp); m != nil {
		uptime, _ = time.ParseDuration(m[1] + "us")
	} else if m := uptimeStamp.FindStringSubmatch(stamp); m != nil {
		uptime, _ = time.ParseDuration(m[1] + "s")
	}
	t, key := p.boot.Add(uptime), p.bootID+" "+uptime.String()
	// The kernel's clock drifts and stops in a suspend, and a fresh fault must not look stale.
	if p.boot.IsZero() || t.After(now) || !backlog && now.Sub(t) > maxDrift {
		return now, key
	}
	return t, key
}

func parseDate(stamp string, now time.Time) (time.Time, string) {
	for _, form := range dateStamps {
		text := form.pattern.FindString(stamp)
		for _, layout := range form.layouts {
			t, err := time.ParseInLocation(layout, text, now.Location())
			if err != nil {
				continue
			}
			if t.Year() == 0 { // syslog's own form has no year
				if t = t.AddDate(now.Year(), 0, 0); t.After(now.AddDate(0, 0, 1)) {
					t = t.AddDate(-1, 0, 0)
				}
			}
			if t.Unix() > 0 {
				return t, text
			}
		}
	}
	return time.Time{}, ""
}
