package guard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var page = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("the page")) })

// send calls h in memory. headers alternate names and values.
func send(h http.Handler, method, target string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, nil)
	r.Host = "localhost"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}

	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestHostMustBeLocalOrNamed(t *testing.T) {
	h := Protect([]string{"GPUs.example.org:8443", "*.corp.test"}, page)

	for _, host := range []string{
		"localhost:8080", "127.0.0.1:1", "[::1]:8080", "[::1]", "192.0.2.7",
		"gpus.example.org", "GPUS.example.org.:80", "a.corp.test",
	} {
		assert.Equal(t, http.StatusOK, send(h, "GET", "/", "Host", host).Code, host)
	}

	for _, host := range []string{
		"", "other.test", "localhost.other.test", "127.0.0.1.other.test",
		"gpus.example.org.other.test", "corp.test", "acorp.test",
	} {
		w := send(h, "GET", "/", "Host", host)
		assert.Equal(t, http.StatusForbidden, w.Code, host)
		assert.Contains(t, w.Body.String(), "--allowed-host")
	}

	assert.Equal(t, http.StatusOK, send(Protect([]string{"*"}, page), "GET", "/", "Host", "other.test").Code)
}

func TestAllowedHostsAreNames(t *testing.T) {
	require.NoError(t, CheckHosts([]string{"*", "*.corp.test", "console", "gpus.example.org:443"}))
	for _, host := range []string{"", "https://gpus.example.org", "gpus.example.org/console", "a.*.test", "a b"} {
		assert.ErrorContains(t, CheckHosts([]string{host}), "--allowed-host", host)
	}
}

func TestEveryAnswerCarriesThePolicy(t *testing.T) {
	for _, host := range []string{"localhost", "other.test"} {
		got := send(Protect(nil, page), "GET", "/", "Host", host).Header()
		assert.Contains(t, got.Get("Content-Security-Policy"), "default-src 'none'")
		assert.NotContains(t, got.Get("Content-Security-Policy"), "unsafe")
		assert.Equal(t, "nosniff", got.Get("X-Content-Type-Options"))
	}
}

func TestOtherSitesCannotPost(t *testing.T) {
	h := Protect(nil, page)
	assert.Equal(t, http.StatusForbidden, send(h, "POST", "/login", "Sec-Fetch-Site", "cross-site").Code)
	assert.Equal(t, http.StatusForbidden, send(h, "POST", "/login", "Origin", "http://other.test").Code)
	assert.Equal(t, http.StatusOK, send(h, "POST", "/login", "Sec-Fetch-Site", "same-origin").Code)
}

func TestLongAddressIsRefused(t *testing.T) {
	address := "/?q=" + strings.Repeat("a", maxURLBytes)
	assert.Equal(t, http.StatusRequestURITooLong, send(Protect(nil, page), "GET", address).Code)
}

func TestBearerToken(t *testing.T) {
	h := NewAuth("right\r\n").Require("/login", page)
	assert.Equal(t, "the page", send(h, "GET", "/", "Authorization", "bearer right").Body.String())

	for _, header := range []string{"", "Bearer", "Bearer wrong", "Bearer righ", "Basic right", "right"} {
		w := send(h, "GET", "/?token=right", "Authorization", header)
		assert.Equal(t, http.StatusUnauthorized, w.Code, header)
		assert.Contains(t, w.Header().Get("WWW-Authenticate"), "Bearer")
	}

	w := send(h, "GET", "/gpu?id=a%2Fb", "Accept", "text/html")
	assert.Equal(t, "/login?next=%2Fgpu%3Fid%3Da%252Fb", w.Header().Get("Location"))
}

func TestSessionHoldsOnEveryReplicaUntilItExpiresOrTheTokenChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		r := httptest.NewRequest(http.MethodPost, "/login", nil)
		r.Header.Set("X-Forwarded-Proto", "https")

		require.ErrorIs(t, NewAuth("right").SignIn(w, r, "wrong"), ErrWrongToken)
		require.Empty(t, w.Header().Get("Set-Cookie"))

		require.NoError(t, NewAuth("right").SignIn(w, r, "right"))
		cookie := w.Result().Cookies()[0]
		assert.True(t, cookie.HttpOnly && cookie.Secure)
		assert.NotContains(t, cookie.Value, "right")

		status := func(token, value string) int {
			return send(NewAuth(token).Require("/login", page), "GET", "/", "Cookie", cookieName+"="+value).Code
		}
		assert.Equal(t, http.StatusOK, status("right", cookie.Value))
		assert.Equal(t, http.StatusUnauthorized, status("changed", cookie.Value))
		assert.Equal(t, http.StatusUnauthorized, status("right", "9"+cookie.Value), "a later expiry under the same signature")

		time.Sleep(sessionLifetime)
		assert.Equal(t, http.StatusUnauthorized, status("right", cookie.Value))
	})
}

func TestGuessingIsSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewAuth("right").Require("/login", page)
		for range 3 * wrongTokenBurst {
			require.Equal(t, http.StatusOK, send(h, "GET", "/", "Authorization", "Bearer right").Code)
		}

		for range wrongTokenBurst {
			require.Equal(t, http.StatusUnauthorized, send(h, "GET", "/", "Authorization", "Bearer wrong").Code)
		}
		assert.Equal(t, http.StatusTooManyRequests, send(h, "GET", "/", "Authorization", "Bearer right").Code)

		time.Sleep(time.Second)
		assert.Equal(t, http.StatusOK, send(h, "GET", "/", "Authorization", "Bearer right").Code)
	})
}

func TestSignInNeverLeadsToAnotherSite(t *testing.T) {
	assert.Equal(t, "/gpu?id=a%2Fb", LocalPath("/gpu?id=a%2Fb"))

	for _, next := range []string{
		"", "gpu", "//other.test", "///other.test", `/\other.test`, `/a/../\other.test`, "/\t/other.test",
		"https://other.test/", "javascript:1",
	} {
		assert.Equal(t, "/", LocalPath(next), next)
	}
}
