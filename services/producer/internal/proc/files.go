package proc

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// The functions here use bare file descriptors, because an os.File doubles the number of system calls.

// maxFileBytes bounds what is read of one file.
const maxFileBytes = 1 << 20

// ReadFile returns up to 1 MiB of a regular file, and nil for anything else. A process's owner controls what lies
// under its root, so ReadFile never waits on a pipe that was put there.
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

	// Files in /proc report no size, so the buffer grows as it fills.
	for len(text) < maxFileBytes {
		text = slices.Grow(text, 512)
		free := text[len(text):min(cap(text), maxFileBytes)]
		n, err := unix.Read(fd, free)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			break
		}
		text = text[:len(text)+max(n, 0)]
	}
	return text
}

// Names lists the entries of a folder, in no particular order.
func Names(dir string) (names []string) {
	eachEntry(dir, func(_ int, name string) { names = append(names, name) })
	return names
}

// Numbers lists the entries of a folder whose names are numbers, in ascending order.
func Numbers(dir string) (numbers []int) {
	for _, name := range Names(dir) {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// eachEntry calls fn with the folder's open descriptor and the name of each of its entries.
func eachEntry(dir string, fn func(dirFD int, name string)) {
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
			fn(fd, name)
		}
	}
}
