package pages

import (
	"net/http"
	"time"

	"github.com/gpuyard/gpuyard/services/console/internal/guard"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const maxFormBytes = 16 << 10

// locked puts routes behind the token, if there is one, and adds the sign-in routes to open.
func (s *site) locked(open *http.ServeMux, routes http.Handler) http.Handler {
	if s.Lock == nil {
		open.Handle("GET /login", http.RedirectHandler("/", http.StatusSeeOther))
		return routes
	}
	open.HandleFunc("GET /login", func(w http.ResponseWriter, r *http.Request) {
		s.showLogin(w, http.StatusOK, ui.Login{Next: guard.LocalPath(r.URL.Query().Get("next"))})
	})
	open.HandleFunc("POST /login", s.signIn)
	open.HandleFunc("POST /logout", func(w http.ResponseWriter, r *http.Request) {
		s.Lock.SignOut(w, r)
		http.Redirect(w, r, "/login", http.StatusSeeOther)
	})
	return s.Lock.Require("/login", routes)
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(pageTimeout)) // only a test's recorder has no deadlines
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		s.showLogin(w, http.StatusBadRequest, ui.Login{Next: "/", Problem: "The form is damaged or over 16 KiB. Enter only the token."})
		return
	}
	next := guard.LocalPath(r.PostForm.Get("next"))
	if err := s.Lock.SignIn(w, r, r.PostForm.Get("token")); err != nil {
		s.showLogin(w, guard.Refusal(w, err), ui.Login{Next: next, Problem: "Not signed in: " + err.Error() + "."})
		return
	}
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (s *site) showLogin(w http.ResponseWriter, status int, form ui.Login) {
	if err := form.Write(w, status); err != nil {
		s.Log.Error("the sign-in form could not be sent", "error", err)
	}
}
