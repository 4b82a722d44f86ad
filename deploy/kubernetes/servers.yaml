# A primary and a standby under Confidential Containers. See README.md.
# A linter checks this file, but it has never run on a cluster.
#
# There is no PodDisruptionBudget. One counts ready pods, and a standby is never ready, so it would
# either protect nothing or stop every drain of the primary's node. Drain one node at a time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kvsev
spec:
  replicas: 2
  # This replaces the standby and then waits, as the primary is the only ready pod. Delete that pod
  # once the new standby is level, and the rollout goes on.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: kvsev }
  template:
    metadata:
      labels: { app.kubernetes.io/name: kvsev }
      annotations:
        io.katacontainers.config.hypervisor.cc_init_data: YOUR_INIT_DATA
    spec:
      runtimeClassName: kata-qemu-snp
      automountServiceAccountToken: false
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: kvsev }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: tls
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
      initContainers:
        # These come from the broker, and not from a Secret or a ConfigMap: whoever can replace
        # etcd's authority, or read the key that logs in there, can roll the store back.
        - name: tls
          image: registry.example/kvsev
          command:
            - sh
            - -ec
            - |
              umask 077
              for name in etcd-ca etcd-client server clients-ca; do
                curl -q -fsS --noproxy '*' -o /run/kvsev/$name.pem http://127.0.0.1:8006/cdh/resource/default/kvsev/$name
              done
          volumeMounts:
            - { name: tls, mountPath: /run/kvsev }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        # There is no liveness probe. /health fails on a standby, and on a primary whose etcd is
        # down. A restart mends neither, and drops the memory from which a damaged bucket is healed.
        - name: kvsev
          image: registry.example/kvsev
          args:
            - serve
            - --standby
            - --data-url=s3://kvsev/orders
            - --witness=etcd://a.example:2379,b.example:2379,c.example:2379/orders
            - --witness-ca=/run/kvsev/etcd-ca.pem
            - --witness-cert=/run/kvsev/etcd-client.pem
            - --owner-key-command=curl -q -fsS --noproxy * http://127.0.0.1:8006/cdh/resource/default/kvsev/orders
            - --listen=0.0.0.0
            - --enable-ssl
            - --extended=ssl_chain_cert=/run/kvsev/server.pem,ssl_ca_cert=/run/kvsev/clients-ca.pem
            - --memory-limit=1024
            - --metrics=0.0.0.0:9150
          # The bucket is not trusted, so its credentials can be an ordinary Secret.
          env:
            - { name: AWS_ENDPOINT_URL, value: "https://s3.example" }
            - { name: AWS_REGION, value: us-east-1 }
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: kvsev-s3, key: id } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: kvsev-s3, key: secret } }
          ports:
            - { name: memcached, containerPort: 11211 }
            - { name: metrics, containerPort: 9150 }
          # Only the primary is ready. /health may take 2 seconds.
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 2
          # A repair holds a second copy of the items.
          resources:
            requests: { cpu: "2", memory: 3Gi }
            limits: { memory: 3Gi }
          volumeMounts:
            - { name: tls, mountPath: /run/kvsev, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: kvsev
spec:
  selector: { app.kubernetes.io/name: kvsev }
  ports:
    - { name: memcached, port: 11211, targetPort: memcached }
---
# This keeps other pods out. It is the clients' certificates that keep out the cluster's operator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kvsev
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: kvsev }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { kvsev-client: "true" }
      ports:
        - port: memcached
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: metrics
