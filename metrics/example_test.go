package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/eventjournal/eventjournal/events"
	"github.com/eventjournal/eventjournal/events/memjournal"
	"github.com/eventjournal/eventjournal/metrics"
	"github.com/eventjournal/eventjournal/worker"
)

func Example() {
	j, err := memjournal.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	w, err := worker.New(j, nil)
	if err != nil {
		log.Fatal(err)
	}
	mux, registry := http.NewServeMux(), prometheus.NewRegistry()

	collector, err := metrics.New(j, &metrics.Options{
		Workers: map[string]*worker.Worker{"orders": w},
	})
	if err != nil {
		log.Fatal(err)
	}
	registry.MustRegister(collector)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if _, _, err := j.Append(context.Background(), events.Envelope{Type: "order.paid"}, nil); err != nil {
		log.Fatal(err)
	}
	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.Contains(line, `state="pending"`) || strings.Contains(line, `result="done"`) {
			fmt.Print(line)
		}
	}
	// Output:
	// eventjournal_records{channel="",state="pending"} 1
	// eventjournal_worker_outcomes_total{result="done",worker="orders"} 0
}
