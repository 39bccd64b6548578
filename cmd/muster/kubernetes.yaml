# Three servers, without ACLs or TLS. See docs/containers.md.

# The servers find each other here. They are ready only once they have, so it lists the unready too.
apiVersion: v1
kind: Service
metadata:
  name: muster-servers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: muster, component: server}
  ports:
    - {name: server, port: 8300}
    - {name: serf-tcp, port: 8301}
    - {name: serf-udp, port: 8301, protocol: UDP}
---
# Applications call this one.
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  selector: {app: muster, component: server}
  ports:
    - {name: http, port: 8500}
    - {name: dns-tcp, port: 53, targetPort: 8600}
    - {name: dns-udp, port: 53, targetPort: 8600, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: muster, component: server}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  serviceName: muster-servers
  replicas: 3
  podManagementPolicy: Parallel # the first is not ready without the others
  minReadySeconds: 10 # in an update, a server catches up before the next one goes
  selector:
    matchLabels: {app: muster, component: server}
  template:
    metadata:
      labels: {app: muster, component: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 100
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: muster, component: server}
      containers:
        - name: muster
          image: registry.example.com/muster:0.2.0 # where you have pushed it
          args:
            - agent
            - -server
            - -bootstrap-expect=3
            - -advertise=$(POD_IP)
            - -client=0.0.0.0
            - -retry-join=muster-servers
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: server, containerPort: 8300}
            - {name: serf-tcp, containerPort: 8301}
            - {name: serf-udp, containerPort: 8301, protocol: UDP}
            - {name: http, containerPort: 8500}
            - {name: dns-tcp, containerPort: 8600}
            - {name: dns-udp, containerPort: 8600, protocol: UDP}
          readinessProbe: # passes while there is a leader, and this server has a vote
            exec:
              command:
                - sh
                - -ec
                - |
                  curl -fsS http://127.0.0.1:8500/v1/status/leader | grep -q :8300
                  curl -fsS http://127.0.0.1:8500/v1/status/peers | grep -qwF "$POD_IP"
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /consul/data}
            - {name: config, mountPath: /consul/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: muster-config, optional: true}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
