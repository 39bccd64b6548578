package explain

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestTheBudgetThatIsSpentIsNamed(t *testing.T) {
	full := map[reading]result{}
	for i := range maxReads {
		full[reading{datacenter: strconv.Itoa(i)}] = result{}
	}
	for want, s := range map[string]*scan{
		"limit of 2000 reads": {answers: full, deadline: time.Now().Add(time.Hour)},
		"limit of 20s":        {deadline: time.Now().Add(-time.Second)},
	} {
		if _, err := s.read(t.Context(), reading{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the %s", err, want)
		}
	}
}
