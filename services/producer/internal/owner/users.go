package owner

import (
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

const (
	// usersLifetime is how long names are cached.
	usersLifetime = 10 * time.Minute
	// lookupTimeout bounds the wait for the name service.
	lookupTimeout = time.Second
	// firstPersonUID is the lowest user id that belongs to a person and not to the system.
	firstPersonUID = 1000
)

// The columns of a passwd file.
const (
	passwdName    = 0
	passwdUID     = 2
	passwdHome    = 5
	passwdColumns = 7
)

// users names the host's users. Inside a container the host's passwd is reached through its first process.
type users struct {
	proc   proc.FS
	names  map[int]string    // by user id
	homes  map[string]string // the names of people, by home folder
	expiry time.Time
}

// refresh reads the passwd file again if the cache has expired.
func (u *users) refresh() {
	if time.Now().Before(u.expiry) {
		return
	}
	u.names = map[int]string{}
	u.homes = map[string]string{}
	u.expiry = time.Now().Add(usersLifetime)

	passwd := u.proc.Read(1, "root/etc/passwd")
	if len(passwd) == 0 {
		passwd = proc.ReadFile("/etc/passwd")
	}
	for line := range strings.Lines(string(passwd)) {
		u.add(strings.Split(line, ":"))
	}
}

// add takes in one line of a passwd file. The first line for a user id wins.
func (u *users) add(fields []string) {
	if len(fields) < passwdColumns {
		return
	}
	uid, err := strconv.Atoi(fields[passwdUID])
	if err != nil || u.names[uid] != "" {
		return
	}
	name := fields[passwdName]
	u.names[uid] = name

	// A home such as / or /tmp does not belong to one person.
	home := fields[passwdHome]
	if uid >= firstPersonUID && strings.Count(home, "/") > 1 {
		u.homes[strings.TrimSuffix(home, "/")] = name
	}
}

// name returns a user's name, or the number itself if no source knows the user.
func (u *users) name(uid int) string {
	u.refresh()
	if u.names[uid] == "" {
		u.names[uid] = lookup(strconv.Itoa(uid))
	}
	return u.names[uid]
}

// lookup asks the name service, such as LDAP, which may hang.
func lookup(uid string) string {
	found := make(chan string, 1)
	go func() {
		if account, err := user.LookupId(uid); err == nil {
			found <- account.Username
		} else {
			found <- uid
		}
	}()

	select {
	case name := <-found:
		return name
	case <-time.After(lookupTimeout):
		return uid
	}
}

// byHome returns the user in whose home a path lies, or "".
func (u *users) byHome(path string) string {
	u.refresh()
	for dir := path; dir != ""; dir = parentDir(dir) {
		if name := u.homes[dir]; name != "" {
			return name
		}
	}

	// People whom only the name service knows are not in the passwd file.
	if rest, found := strings.CutPrefix(path, "/home/"); found {
		name, _, _ := strings.Cut(rest, "/")
		return name
	}
	return ""
}

// parentDir removes the last element of a path. Unlike path.Dir it ends in "", and cleans nothing.
func parentDir(path string) string {
	return path[:max(strings.LastIndexByte(path, '/'), 0)]
}
