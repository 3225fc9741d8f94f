// Package proc reads a /proc, which may be the host's mounted elsewhere. Processes come and go while it reads, so
// what cannot be read is reported as missing and never as an error.
package proc

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	maxFile = 1 << 20
	// maxText bounds a name or an id that a process or a runtime chose.
	maxText = 253
)

// FS is the path of a /proc.
type FS string

// Path returns the path of a process's file.
func (fs FS) Path(pid int, name string) string {
	return string(fs) + "/" + strconv.Itoa(pid) + "/" + name
}

// Read returns up to 1 MiB of a process's file.
func (fs FS) Read(pid int, name string) []byte { return ReadFile(fs.Path(pid, name)) }

// ReadFile returns up to 1 MiB of a regular file. A process's root is its owner's to arrange, so a pipe there is not
// waited for. It and Names use bare descriptors, since an os.File doubles the system calls.
func ReadFile(path string) (text []byte) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	for len(text) < maxFile {
		text = slices.Grow(text, 512)
		n, err := unix.Read(fd, text[len(text):min(cap(text), maxFile)])
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			break
		}
		text = text[:len(text)+max(n, 0)]
	}
	return text
}

// Names lists a folder, in no order.
func Names(dir string) (names []string) {
	eachEntry(dir, func(_ int, name string) { names = append(names, name) })
	return names
}

func eachEntry(dir string, visit func(dirFD int, name string)) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var buffer [8192]byte
	for {
		n, err := unix.ReadDirent(fd, buffer[:])
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
		_, _, names := unix.ParseDirent(buffer[:max(n, 0)], -1, nil)
		for _, name := range names {
			visit(fd, name)
		}
	}
}

// Numbers lists the entries of a folder whose names are numbers, in order.
func Numbers(dir string) (numbers []int) {
	for _, name := range Names(dir) {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// PIDs lists the processes.
func (fs FS) PIDs() []int { return Numbers(string(fs)) }

// Stat is what tells one process from the next with the same PID.
type Stat struct {
	PID, Parent int
	Command     string // the kernel's short name, of up to 15 bytes
	Start       uint64 // in clock ticks since boot
}

// Stat reads a process's stat file. It runs often, so it keeps to three system calls.
func (fs FS) Stat(pid int) (Stat, bool) {
	fd, err := unix.Open(fs.Path(pid, "stat"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Stat{}, false
	}
	defer unix.Close(fd)
	var buffer [1024]byte
	n, _ := unix.Read(fd, buffer[:])
	return parseStat(pid, buffer[:max(n, 0)])
}

func parseStat(pid int, line []byte) (Stat, bool) {
	open, end := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	if open < 0 || end < open {
		return Stat{}, false
	}
	s, field := Stat{PID: pid, Command: string(line[open+1 : end])}, 3
	for value := range bytes.FieldsSeq(line[end+1:]) {
		switch field {
		case 4:
			s.Parent, _ = strconv.Atoi(string(value))
		case 22:
			s.Start, _ = strconv.ParseUint(string(value), 10, 64)
			return s, true
		}
		field++
	}
	return Stat{}, false
}

// UID returns a process's real user.
func (fs FS) UID(pid int) (int, bool) {
	_, rest, _ := bytes.Cut(fs.Read(pid, "status"), []byte("\nUid:"))
	for value := range bytes.FieldsSeq(rest) {
		uid, err := strconv.Atoi(string(value))
		return uid, err == nil
	}
	return 0, false
}

// Environment returns the named variables of a process, and keeps nothing else.
func (fs FS) Environment(pid int, names ...string) map[string]string {
	found := map[string]string{}
	for entry := range bytes.SplitSeq(fs.Read(pid, "environ"), []byte{0}) {
		if name, value, _ := bytes.Cut(entry, []byte("=")); len(value) > 0 && slices.Contains(names, string(name)) {
			found[string(name)] = Text(string(value))
		}
	}
	return found
}

// Links calls visit with each open file's number and the start of its target.
func (fs FS) Links(pid int, visit func(fd, target string)) {
	target := make([]byte, 64) // enough for a socket or a device
	eachEntry(fs.Path(pid, "fd"), func(dir int, fd string) {
		if n, err := unix.Readlinkat(dir, fd, target); err == nil {
			visit(fd, string(target[:n]))
		}
	})
}

// BootID is new at each boot. It is empty if unknown.
func (fs FS) BootID() string {
	return string(bytes.TrimSpace(ReadFile(string(fs) + "/sys/kernel/random/boot_id")))
}

// BootTime is zero if unknown.
func (fs FS) BootTime() time.Time {
	_, rest, _ := bytes.Cut(ReadFile(string(fs)+"/stat"), []byte("\nbtime "))
	text, _, _ := bytes.Cut(rest, []byte("\n"))
	seconds, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

// Text makes a name safe to publish: valid UTF-8 of bounded length, without control characters.
func Text(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, strings.ToValidUTF8(s[:min(len(s), maxText)], "?"))
}
