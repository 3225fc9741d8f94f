package guard

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash/maphash"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const (
	cookieName   = "gpuyard_session"
	sessionLife  = 7 * 24 * time.Hour
	wrongBurst   = 10 // wrong tokens that one address may send at once; after that, one a second
	limiterSlots = 1024
)

// The reasons why a token is refused.
var (
	ErrWrongToken = errors.New("the token is wrong")
	ErrTooMany    = errors.New("too many wrong tokens came from this address; wait a few seconds")
)

// Lock admits those who know the token. A session is its expiry signed with the token, so replicas accept each
// other's sessions without sharing state, and a new token ends them all.
type Lock struct {
	key   [sha256.Size]byte
	seed  maphash.Seed
	wrong [limiterSlots]*rate.Limiter // by hash of the client's address, which bounds memory
}

// NewLock returns a lock for token.
func NewLock(token string) *Lock {
	l := &Lock{key: digest(token), seed: maphash.MakeSeed()}
	for i := range l.wrong {
		l.wrong[i] = rate.NewLimiter(1, wrongBurst)
	}
	return l
}

// digest ignores surrounding space, which a token file or a paste often adds.
func digest(token string) [sha256.Size]byte { return sha256.Sum256([]byte(strings.TrimSpace(token))) }

// Require passes on requests with a session or a Bearer token. It sends a browser to loginPath and refuses the rest.
func (l *Lock) Require(loginPath string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch {
		case l.hasSession(r):
			next.ServeHTTP(w, r)
		case strings.EqualFold(scheme, "Bearer"):
			if err := l.check(r, token); err != nil {
				http.Error(w, "Refused: "+err.Error()+".", Refusal(w, err))
				return
			}
			next.ServeHTTP(w, r)
		case strings.Contains(r.Header.Get("Accept"), "text/html"):
			http.Redirect(w, r, loginPath+"?next="+url.QueryEscape(r.URL.RequestURI()), http.StatusSeeOther)
		default:
			http.Error(w, "This console needs its token. Send the header Authorization: Bearer TOKEN.", Refusal(w, ErrWrongToken))
		}
	})
}

// Refusal sets the headers that go with a refused token, and returns the status to send.
func Refusal(w http.ResponseWriter, err error) int {
	if errors.Is(err, ErrTooMany) {
		w.Header().Set("Retry-After", "1")
		return http.StatusTooManyRequests
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="gpuyard"`)
	return http.StatusUnauthorized
}

// SignIn starts a session if token is right.
func (l *Lock) SignIn(w http.ResponseWriter, r *http.Request, token string) error {
	if err := l.check(r, token); err != nil {
		return err
	}
	expiry := strconv.FormatInt(time.Now().Add(sessionLife).Unix(), 10)
	setCookie(w, r, expiry+"."+l.sign(expiry), int(sessionLife.Seconds()))
	return nil
}

// SignOut makes the browser forget its session.
func (l *Lock) SignOut(w http.ResponseWriter, r *http.Request) { setCookie(w, r, "", -1) }

// check refuses even the right token while an address is over its limit; otherwise the limit would not slow guessing.
func (l *Lock) check(r *http.Request, token string) error {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	limiter := l.wrong[maphash.String(l.seed, address)%limiterSlots]
	if limiter.Tokens() < 1 {
		return ErrTooMany
	}
	if given := digest(token); !hmac.Equal(given[:], l.key[:]) {
		limiter.Allow()
		return ErrWrongToken
	}
	return nil
}

func (l *Lock) hasSession(r *http.Request) bool {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return false
	}
	expiry, signature, _ := strings.Cut(cookie.Value, ".")
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	return err == nil && time.Now().Unix() < seconds && hmac.Equal([]byte(signature), []byte(l.sign(expiry)))
}

func (l *Lock) sign(expiry string) string {
	mac := hmac.New(sha256.New, l.key[:])
	mac.Write([]byte("gpuyard console session until " + expiry))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// setCookie uses SameSite=Lax, so that a link shared in a chat opens without a second sign-in.
func setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	})
}

// LocalPath returns next if it stays on this site, and "/" otherwise.
func LocalPath(next string) string {
	u, err := url.Parse(next)
	if err != nil || !strings.HasPrefix(next, "/") || u.Host != "" || strings.HasPrefix(u.Path, "//") || strings.Contains(u.Path, `\`) {
		return "/"
	}
	return next
}
