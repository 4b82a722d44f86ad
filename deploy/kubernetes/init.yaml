# Makes the store. Run it once, by hand: a tool that ran it again whenever the bucket and etcd were
# both empty would hide their loss. servers.yaml explains the fields, and names the same store.
# A linter checks this file, but it has never run on a cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: kvsev-init
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        io.katacontainers.config.hypervisor.cc_init_data: YOUR_INIT_DATA
    spec:
      runtimeClassName: kata-qemu-snp
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: tls
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
      initContainers:
        - name: tls
          image: registry.example/kvsev
          command:
            - sh
            - -ec
            - |
              umask 077
              for name in etcd-ca etcd-client; do
                curl -q -fsS --noproxy '*' -o /run/kvsev/$name.pem http://127.0.0.1:8006/cdh/resource/default/kvsev/$name
              done
          volumeMounts:
            - { name: tls, mountPath: /run/kvsev }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: kvsev
          image: registry.example/kvsev
          args:
            - init
            - --data-url=s3://kvsev/orders
            - --witness=etcd://a.example:2379,b.example:2379,c.example:2379/orders
            - --witness-ca=/run/kvsev/etcd-ca.pem
            - --witness-cert=/run/kvsev/etcd-client.pem
            - --owner-key-command=curl -q -fsS --noproxy * http://127.0.0.1:8006/cdh/resource/default/kvsev/orders
          env:
            - { name: AWS_ENDPOINT_URL, value: "https://s3.example" }
            - { name: AWS_REGION, value: us-east-1 }
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: kvsev-s3, key: id } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: kvsev-s3, key: secret } }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: tls, mountPath: /run/kvsev, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
