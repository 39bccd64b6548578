package dns

import "testing"

func TestSilentDatacentersLeaveRoomForOthers(t *testing.T) {
	var waits RemoteWaits
	var end func()
	fill := func(datacenter string) (admitted int) {
		for ; admitted <= maxWaiting; admitted++ {
			next, err := waits.Begin(datacenter)
			if err != nil {
				break
			}
			end = next
		}
		return admitted
	}
	first, second, third := fill("a"), fill("b"), fill("c")
	if first == 0 || second == 0 || first+second+third > maxWaiting/2 {
		t.Errorf("%d, %d and %d of %d may wait", first, second, third, maxWaiting)
	}
	end()
	if again := fill("c"); again != 1 {
		t.Errorf("one wait has ended, and %d may begin", again)
	}
}
