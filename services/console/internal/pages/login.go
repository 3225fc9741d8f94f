package pages

import (
	"net/http"
	"time"

	"github.com/gpuyard/gpuyard/services/console/internal/guard"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const maxFormBytes = 16 << 10

// requireToken puts routes behind the token, if there is one, and adds the routes for signing in and out to public.
func (s *site) requireToken(public *http.ServeMux, routes http.Handler) http.Handler {
	if s.Auth == nil {
		public.Handle("GET /login", http.RedirectHandler("/", http.StatusSeeOther))
		return routes
	}

	public.HandleFunc("GET /login", s.askForToken)
	public.HandleFunc("POST /login", s.signIn)
	public.HandleFunc("POST /logout", s.signOut)
	return s.Auth.Require("/login", routes)
}

func (s *site) askForToken(w http.ResponseWriter, r *http.Request) {
	s.showLogin(w, http.StatusOK, ui.Login{Next: guard.LocalPath(r.URL.Query().Get("next"))})
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	// Setting a deadline fails only on a test's recorder.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(pageTimeout))
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		form := ui.Login{Next: "/", Problem: "The form is damaged or over 16 KiB. Enter only the token."}
		s.showLogin(w, http.StatusBadRequest, form)
		return
	}

	next := guard.LocalPath(r.PostForm.Get("next"))
	if err := s.Auth.SignIn(w, r, r.PostForm.Get("token")); err != nil {
		status := guard.Refusal(w, err)
		s.showLogin(w, status, ui.Login{Next: next, Problem: "Not signed in: " + err.Error() + "."})
		return
	}
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (s *site) signOut(w http.ResponseWriter, r *http.Request) {
	s.Auth.SignOut(w, r)
	http.Redirect(w, r, "/login", http.StatusSeeOther)
}

func (s *site) showLogin(w http.ResponseWriter, status int, form ui.Login) {
	if err := form.Write(w, status); err != nil {
		s.Log.Error("the sign-in form could not be sent", "error", err)
	}
}
