package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/store"
)

func snapshotSave(f *flags) action {
	h := f.server()
	facts := f.String("append-filename", "", "Add these `facts` about the agent to the file's name: any of version,dc,node,status.")
	return h.withClient(func(ctx context.Context, t *terminal, c *api.Client, args []string) error {
		name, err := fileArg(args)
		if err != nil {
			return err
		}
		if *facts != "" {
			if name, err = nameWithFacts(ctx, h, name, strings.Split(*facts, ",")); err != nil {
				return err
			}
		}
		ctx, stop := untilInterrupted(ctx) // so that the partial file is removed
		defer stop()
		archive, meta, err := c.Snapshot().Save(h.query(ctx))
		if err != nil {
			return failf("Error saving snapshot: %w", err)
		}
		defer archive.Close()
		if err := saveVerified(archive, name); err != nil {
			return failf("Error saving snapshot: %w", err)
		}
		t.printf("Saved and verified snapshot to index %d", meta.LastIndex)
		return nil
	})
}

// nameWithFacts puts the wanted facts before the name's extension, always in the same order.
func nameWithFacts(ctx context.Context, h *httpFlags, name string, wanted []string) (string, error) {
	order := []string{"version", "dc", "node", "status"}
	for _, fact := range wanted {
		if !slices.Contains(order, fact) {
			return "", fmt.Errorf("-append-filename: %q is not one of %s", fact, strings.Join(order, ", "))
		}
	}
	self, err := h.describeAgent(ctx)
	if err != nil {
		return "", queryFailed(err)
	}
	facts := map[string]string{"version": self.Config.Version, "dc": self.Config.Datacenter, "node": self.Config.NodeName, "status": "follower"}
	if self.Stats["consul"]["leader"] == "true" {
		facts["status"] = "leader"
	}
	extension := filepath.Ext(name)
	name = strings.TrimSuffix(name, extension)
	for _, fact := range order {
		if slices.Contains(wanted, fact) {
			name += "-" + filepath.Base(facts[fact]) // a node's name must not choose the directory
		}
	}
	return name + extension, nil
}

// saveVerified writes the archive beside its destination, and moves it there if it is sound.
func saveVerified(archive io.Reader, name string) error {
	file, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.unverified")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(copyVerified(file, archive), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}

func copyVerified(file *os.File, archive io.Reader) error {
	size, err := io.Copy(file, archive)
	if err != nil {
		return err
	}
	if _, err := store.ReadArchive(io.NewSectionReader(file, 0, size), io.Discard); err != nil {
		return err
	}
	return file.Sync()
}
