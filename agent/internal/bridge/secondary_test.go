package bridge

import (
	"errors"
	"testing"

	"github.com/muster/muster/agent/internal/catalog"
	"github.com/muster/muster/store"
)

func TestASecondaryHasNoBridge(t *testing.T) {
	db, err := store.Open(t.Context(), store.Options{Standalone: true})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	opts := Options{Secondary: true}
	if err := Serve(t.Context(), &catalog.Replica{Store: db}, nil, opts); err != nil {
		t.Fatal(err)
	}
	mgr := &manager{Options: opts, store: db}
	if _, err := mgr.start(t.Context(), catalog.Invocation{Permit: store.Unrestricted}, store.ConsulAccess{}); !errors.Is(err, errSecondary) {
		t.Errorf("starting a bridge gives %v", err)
	}

	running := store.SetBridge{From: store.NoBridge, Bridge: store.Bridge{State: store.BridgeRunning}}
	if _, err := db.Submit(t.Context(), store.Unrestricted, running, nil); err != nil {
		t.Fatal(err)
	}
	if err := Serve(t.Context(), &catalog.Replica{Store: db}, nil, opts); !errors.Is(err, errSecondary) {
		t.Errorf("starting a bridged server as a secondary gives %v", err)
	}
}
