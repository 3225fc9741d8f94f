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

// XID is one line of the log in which the driver reports an error.
type XID struct {
	// Key is the same whenever the line is read, and differs from that of any other line.
	Key  string
	Time time.Time
	PCI  string
	// UUID is known if an earlier line gave it for this PCI address.
	UUID string
	Code int64
	// PID is 0 if the line names no process.
	PID int
	// Text is what follows the code.
	Text string
	// Backlog says that the line was there before the reader started.
	Backlog bool
}

// driverPrefix begins each message of the driver. What comes before it in a line is called the stamp.
const driverPrefix = "NVRM: "

// pciPattern captures a PCI address as the driver writes it, without the function.
const pciPattern = `(?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})`

var (
	// xidLine captures the address, the code and the text.
	xidLine = regexp.MustCompile(`NVRM: Xid \(` + pciPattern + `[^)]*\): (\d{1,9}), ?(.*)`)
	// uuidLine captures the address and the UUID.
	uuidLine = regexp.MustCompile(`NVRM: GPU at ` + pciPattern + `\S*: (GPU-[0-9a-fA-F-]{36})`)
	pidField = regexp.MustCompile(`^pid='?(\d{1,9})`)
)

// The bounds of a parser's maps.
const (
	maxCards         = 256
	maxLinesPerStamp = 4096
)

// parser turns lines into XIDs. It must be given the lines in order.
type parser struct {
	bootID string
	boot   time.Time
	uuids  map[string]string // by PCI address
	stamp  string            // of the latest XID
	copies map[string]int    // how often each message has come with that stamp
}

// parse returns the XID in a line, if there is one.
func (p *parser) parse(line string, now time.Time, backlog bool) (XID, bool) {
	start := strings.Index(line, driverPrefix)
	if start < 0 {
		return XID{}, false
	}
	stamp := strings.TrimSpace(line[:start])
	message := strings.TrimSpace(line[start:])

	if match := uuidLine.FindStringSubmatch(message); match != nil && len(p.uuids) < maxCards {
		p.uuids[sysfsAddress(match[1])] = match[2]
	}

	match := xidLine.FindStringSubmatch(message)
	if match == nil {
		return XID{}, false
	}
	pci := sysfsAddress(match[1])
	text := match[3]
	xid := XID{
		PCI:     pci,
		UUID:    p.uuids[pci],
		Text:    proc.Text(text),
		Backlog: backlog,
	}
	xid.Code, _ = strconv.ParseInt(match[2], 10, 64)
	if pid := pidField.FindStringSubmatch(text); pid != nil {
		xid.PID, _ = strconv.Atoi(pid[1])
	}

	xid.Time, xid.Key = p.timeOf(stamp, now, backlog)
	xid.Key += " " + message + " " + strconv.Itoa(p.copyNumber(stamp, message))
	return xid, true
}

// sysfsAddress writes a PCI address as sysfs does: in lower case, with a domain of four digits and a function.
func sysfsAddress(text string) string {
	short := text[len(text)-len("0000:00:00"):]
	return strings.ToLower(short) + ".0"
}

// copyNumber numbers the lines that have the same stamp and message, from 1, so that their keys differ.
func (p *parser) copyNumber(stamp, message string) int {
	if p.copies == nil || stamp != p.stamp || len(p.copies) == maxLinesPerStamp {
		p.stamp = stamp
		p.copies = map[string]int{}
	}
	p.copies[message]++
	return p.copies[message]
}
