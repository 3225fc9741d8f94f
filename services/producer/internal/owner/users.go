package owner

import (
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

const (
	usersLife     = 10 * time.Minute
	lookupTimeout = time.Second
	firstPerson   = 1000
)

// users names the host's users. Inside a container the host's passwd is reached through its first process.
type users struct {
	proc   proc.FS
	names  map[int]string
	homes  map[string]string
	expiry time.Time
}

func (u *users) load() {
	if time.Now().Before(u.expiry) {
		return
	}
	u.names, u.homes, u.expiry = map[int]string{}, map[string]string{}, time.Now().Add(usersLife)
	passwd := u.proc.Read(1, "root/etc/passwd")
	if len(passwd) == 0 {
		passwd = proc.ReadFile("/etc/passwd")
	}
	for line := range strings.Lines(string(passwd)) {
		fields := strings.Split(line, ":")
		if len(fields) < 7 {
			continue
		}
		if uid, err := strconv.Atoi(fields[2]); err == nil && u.names[uid] == "" {
			if u.names[uid] = fields[0]; uid >= firstPerson && strings.Count(fields[5], "/") > 1 {
				u.homes[strings.TrimSuffix(fields[5], "/")] = fields[0]
			}
		}
	}
}

// name is the number itself for a user that nobody knows.
func (u *users) name(uid int) string {
	if u.load(); u.names[uid] == "" {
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

// home returns the user in whose home a path lies, or "".
func (u *users) home(path string) string {
	u.load()
	for dir := path; dir != ""; dir = dir[:max(strings.LastIndexByte(dir, '/'), 0)] {
		if name := u.homes[dir]; name != "" {
			return name
		}
	}
	if rest, found := strings.CutPrefix(path, "/home/"); found {
		name, _, _ := strings.Cut(rest, "/")
		return name
	}
	return ""
}
