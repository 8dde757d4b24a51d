package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/eventjournal/eventjournal/dashboard"
	"github.com/eventjournal/eventjournal/events/memjournal"
)

func Example() {
	j, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	mux, token := http.NewServeMux(), "a-secret-from-your-configuration"

	handler, err := dashboard.New(j, &dashboard.Options{
		Title:       "orders",
		AllowWrites: true,
		Token:       token,
		Hosts:       []string{"ops.example.com"},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/admin/journal", handler)

	for _, password := range []string{"a guess", token} {
		request, answer := httptest.NewRequest(http.MethodGet, "https://ops.example.com/admin/journal", nil), httptest.NewRecorder()
		request.SetBasicAuth("ann", password)
		mux.ServeHTTP(answer, request)
		fmt.Println(answer.Code)
	}
	// Output:
	// 401
	// 200
}
